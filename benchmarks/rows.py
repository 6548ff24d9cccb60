"""Prefill and decode of a random qwen4_exp model whose n-gram matrix is in memory, memory-mapped or tiered."""

import argparse
import mmap
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gramtable
from benchmarks.cold import evict
from benchmarks.common import texts_in
from benchmarks.stepping import step_seconds, twin_of
from gramtable.output.wording import columns
from gramtable_pipeline.cli.main import main as command
from gramtable_pipeline.config import Config
from gramtable_schemas.arrays import Array

FOLDER, PLACE = Path("out/bench-rows"), "model.layers.1.ple.ple_embedding.ngram_embedding"
WARM_TOKENS, PREFILLS, PREFILL_TOKENS, STEPS = 8192, 24, 512, 64
DECODES = {1: 12, 16: 12}  # batches, by size
SHAPE = {
    "hidden_size": 576,
    "num_hidden_layers": 12,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "hc_lowrank": 64,
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 64,
    "indexer_budget": 512,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ple_embed_dim": 16 * 160,
    "ngram_vocab_size_base": 840_000,
}


class Peer(torch.nn.Module):
    weight = torch.empty(0, device="meta")

    def __init__(self, lookup: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.lookup = lookup

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.lookup(ids).view(torch.bfloat16).float()


def prepare(corpus: str) -> None:
    if (FOLDER / "profiled/manifest.json").exists():
        return
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(Config().model)
    config = AutoConfig.for_model("qwen4_exp_text", vocab_size=len(tokenizer), eos_token_id=0, **SHAPE)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(FOLDER / "model", max_shard_size="1GB")
    tokenizer.save_pretrained(FOLDER / "model")
    np.save(FOLDER / "matrix.npy", model.get_submodule(PLACE).weight.detach().view(torch.int16).numpy())
    del model
    for name, options in (("plain", []), ("profiled", ["--profile", corpus])):
        if command(["pack", str(FOLDER / "model"), "--tensor", PLACE, "--out", str(FOLDER / name), *options]):
            raise SystemExit(1)


def contenders() -> dict[str, Any]:
    """They share every other weight."""
    held, mapped = torch.from_numpy(np.load(FOLDER / "matrix.npy")), np.load(FOLDER / "matrix.npy", mmap_mode="r")
    mapped._mmap.madvise(mmap.MADV_RANDOM)
    evict([FOLDER / "matrix.npy"])

    def load(table: str, is_prefetching: bool = True) -> Any:
        model = gramtable.from_pretrained(FOLDER / "model", FOLDER / table, dram=held.nbytes // 10, dtype="float32")
        if not is_prefetching:
            model.model._forward_pre_hooks.clear()
        return model

    def peer(lookup: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        model = twin_of(bare)
        model.set_submodule(PLACE, Peer(lookup))
        return model

    bare = load("plain", is_prefetching=False)
    bare.set_submodule(PLACE, torch.nn.Identity())
    models = {
        "in memory": peer(lambda ids: torch.nn.functional.embedding(ids, held)),
        "numpy.memmap": peer(lambda ids: torch.from_numpy(mapped[ids.numpy()])),
        "no profile": load("plain"),
        "no profile or prefetch": load("plain", is_prefetching=False),
        "profile": load("profiled"),
        "profile, no prefetch": load("profiled", is_prefetching=False),
    }
    for model in models.values():
        model.load_state_dict(bare.state_dict(), assign=True)
    print(f"{held.nbytes / 1e9:.2f} GB matrix, {bare.num_parameters() / 1e6:.0f}M other parameters")
    return models


@torch.inference_mode()
def prefill_seconds(models: dict[str, Any], prompts: Array) -> dict[str, Array]:
    seconds: dict[str, list[float]] = {name: [] for name in models}
    shuffler, expected = random.Random(0), dict[int, torch.Tensor]()
    for number, prompt in enumerate(torch.from_numpy(prompts)):
        for name in shuffler.sample(list(models), len(models)):
            started = time.perf_counter()
            logits = models[name](prompt[None], logits_to_keep=1).logits
            seconds[name].append(time.perf_counter() - started)
            if not torch.equal(expected.setdefault(number, logits), logits):
                raise SystemExit(f"{name} gives other logits")
    return {name: np.array(values) for name, values in seconds.items()}


def cells(seconds: dict[str, Array]) -> list[str]:
    base = seconds["in memory"]
    added = [(values - base) / base.mean() for values in list(seconds.values())[1:]]
    return [f"{1000 * base.mean():.1f} ms", *(f"{a.mean():+.1%} ± {100 * a.std() / len(a) ** 0.5:.1f}" for a in added)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="for the profile")
    parser.add_argument("text", help="other text, to address the rows")
    arguments = parser.parse_args()
    prepare(arguments.corpus)
    tokenizer, texts = AutoTokenizer.from_pretrained(FOLDER / "model"), texts_in(arguments.text)
    stream = iter(token for ids in tokenizer(texts)["input_ids"] for token in (*ids, tokenizer.eos_token_id))

    def fresh(*shape: int) -> Array:
        return np.fromiter(stream, np.int64, int(np.prod(shape))).reshape(shape)

    models, warm_up = contenders(), torch.from_numpy(fresh(WARM_TOKENS // 64, 1, 64))
    with torch.inference_mode():
        for model in models.values():
            model(warm_up[0])
            for ids in warm_up:
                model.get_submodule(PLACE.rpartition(".")[0])(ids, None)
    tiered = {name: model.get_submodule(PLACE) for name, model in list(models.items())[2:]}
    before = {name: embedding.stats()["bytes_read"] for name, embedding in tiered.items()}
    results = {"prefill": cells(prefill_seconds(models, fresh(PREFILLS, PREFILL_TOKENS)))}
    for size, count in DECODES.items():
        results[f"decode, batch {size}"] = cells(step_seconds(models, list(fresh(count, size, STEPS)), 1, lambda: None))
    tokens = PREFILLS * PREFILL_TOKENS + STEPS * sum(size * count for size, count in DECODES.items())
    reads = [(embedding.stats()["bytes_read"] - before[name]) / 4096 / tokens for name, embedding in tiered.items()]
    results["reads a token"] = ["", "", *(f"{blocks:.1f}" for blocks in reads)]
    print(columns([("", *results), *zip(models, *results.values(), strict=True)]))


if __name__ == "__main__":
    main()
