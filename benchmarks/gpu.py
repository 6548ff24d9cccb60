"""Times a decoding step, and a start from a stored state, on a GPU: `python -m benchmarks.gpu`.

The models have real shapes and random weights, and the table is the tests' own, so nothing is downloaded.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import gramtable
from benchmarks.stepping import twin_of
from benchmarks.turns import median_milliseconds, seconds_in_turns
from gramtable.output.progress import Activity
from gramtable.output.wording import columns
from gramtable.states.attention import PrefixCache, key_shape_of, record_after
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.config import CalibrateConfig
from gramtable_schemas.states import StateFormat

_FIXTURES = Path(__file__).parents[1] / "tests/fixtures/tiny"
_SIZES = "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"
_SHAPES = {
    "SmolLM2-135M": (30, 576, 1536, 9, 3),
    "SmolLM2-1.7B": (24, 2048, 8192, 32, 32),
    "Llama-3-8B": (32, 4096, 14336, 32, 8),  # it takes 15 GB
}
_PASSAGE_TOKENS, _QUESTION_TOKENS = 220, 20
_PROMPT_TOKENS, _NEW_TOKENS, _REPEATS = 24, 48, 7


def _random_model(shape: str, name: str) -> Any:
    sizes = dict(zip(_SIZES, _SHAPES[shape], strict=True))
    config = LlamaConfig(vocab_size=49_152, bos_token_id=0, eos_token_id=0, **sizes)
    config.name_or_path = name
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@torch.no_grad()
def _first_token(shape: str) -> tuple[str, ...]:
    """Times the first token after a passage and a question. The state is in int8, and already in DRAM."""
    model, ids = (
        _random_model(shape, shape),
        torch.randint(49_152, (1, _PASSAGE_TOKENS + _QUESTION_TOKENS), device="cuda"),
    )
    layers, *key_shape = key_shape_of(model)
    own, passage = StateFormat(shape, "int8", layers, (), (), {}, tuple(key_shape)), ids[0, :_PASSAGE_TOKENS].tolist()
    record = np.frombuffer(bytearray(record_after(model, passage, own) or b""), np.uint8)

    def first_token(is_rounded: bool, is_stored: bool) -> None:
        cache = PrefixCache(model, own, passage if is_rounded else ())
        if is_stored:
            cache.load(record)
        model(ids[:, cache.get_seq_length() :], cache=cache, logits_to_keep=1).logits.argmax().item()

    ways = (False, False), (True, True), (True, False)
    times = median_milliseconds([partial(first_token, *way) for way in ways], _REPEATS)
    return shape, *(f"{own:.1f}" for own in times)


def _generate(model: Any, ids: torch.Tensor, cache: str | None) -> None:
    options = {"max_new_tokens": _NEW_TOKENS, "eos_token_id": None, "cache_implementation": cache}
    model.generate(ids, attention_mask=torch.ones_like(ids), **options).tolist()


def _row(name: str, models: list[Any], ids: torch.Tensor, cache: str | None) -> tuple[str, ...]:
    seconds = seconds_in_turns([partial(_generate, model, ids, cache) for model in models], _REPEATS)
    bare, helped = (1000 * statistics.median(own) / _NEW_TOKENS for own in seconds)
    return name, str(len(ids)), f"{bare:.2f}", f"{helped:.2f}", f"{helped / bare - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiled", action="store_true", help="also with a static cache, which is compiled")
    parser.add_argument("--large", action="store_true", help="also the largest shape")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("torch finds no GPU on this machine, so no step was timed.")
        return
    tokenizer = AutoTokenizer.from_pretrained(_FIXTURES / "llama")
    texts = [json.loads(line)["text"] for line in (_FIXTURES / "docstrings.jsonl").read_text().splitlines()]
    prompts = [ids[:_PROMPT_TOKENS] for ids in tokenizer(texts)["input_ids"] if len(ids) >= _PROMPT_TOKENS]
    bare = _random_model("SmolLM2-135M", tokenizer.name_or_path)
    models = [bare, twin_of(bare)]
    rows: list[tuple[str, ...]] = [("cache", "batch", "bare ms", "with memory ms", "cost")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        gramtable.open(shutil.copytree(_FIXTURES / "passage-table", Path(scratch, "table"))) as table,
    ):
        calibrate(bare, table.reader, CalibrateConfig(), Activity("calibrate"))
        with gramtable.attach(models[1], table):
            ids = torch.tensor(prompts[:16], device="cuda")
            rows += [_row("dynamic", models, ids[:size], None) for size in (1, 16)]
            rows += [_row("static, compiled", models, ids[:1], "static")] if arguments.compiled else []
    print(f"A step on {torch.cuda.get_device_name()}, in bfloat16\n{columns(rows)}")
    heading = "shape", "reading ms", "from its state ms", "reading, and rounding as a state ms"
    shapes = list(_SHAPES)[: None if arguments.large else -1]
    print(f"\nThe first token\n{columns([heading, *map(_first_token, shapes)])}")


if __name__ == "__main__":
    main()
