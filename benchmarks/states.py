"""Time to first token from a stored state, retrieval recall, and the time to open a conversation."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import zstandard
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gramtable
from benchmarks.turns import median_milliseconds
from gramtable_pipeline.builds.build import run_build
from gramtable_pipeline.cli.output.wording import columns
from gramtable_pipeline.config import load_config

TOKENIZER, QUESTION_TOKENS, LENGTHS, REPEATS = "openai-community/gpt2", 16, (128, 512, 2048), 3
MODELS: dict[str, dict[str, int]] = {
    "mamba2": {"hidden_size": 768, "num_hidden_layers": 24, "num_heads": 24, "head_dim": 64, "n_groups": 1},
    "mamba": {"hidden_size": 768, "num_hidden_layers": 24},
}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8}
Articles = list[dict[str, Any]]


def saved_model(folder: Path, architecture: str, shape: dict[str, int]) -> Any:
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=50_288, tie_word_embeddings=True, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder)


def built(scratch: Path, model: Any, texts: list[str], *settings: str) -> Any:
    corpus, out = scratch / "corpus.jsonl", scratch / "table"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run_build(
        load_config(None, ["kind=states", f"model={model.name_or_path}", f"input={corpus}", f"out={out}", *settings])
    )
    return gramtable.StateMemory(out, dram=0)


def text_of(article: dict[str, Any]) -> str:
    return "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"])


def questions_of(articles: Articles) -> list[str]:
    return [q["question"] for article in articles for paragraph in article["paragraphs"] for q in paragraph["qas"]]


def errors_of(model: Any, whole: torch.Tensor, ours: torch.Tensor) -> list[str]:
    """Against one call for the whole: ours, and that of stepping through the question with the model's own cache."""
    cache = model(whole[:, :-QUESTION_TOKENS], use_cache=True, logits_to_keep=1).cache
    stepped = torch.cat([model(token, cache=cache).logits[0] for token in whole[:, -QUESTION_TOKENS:].split(1, 1)])
    expected = model(whole, logits_to_keep=QUESTION_TOKENS).logits[0]
    return [f"{(logits - expected).abs().max():.0e}" for logits in (ours, stepped)]


@torch.no_grad()
def latency(articles: Articles, scratch: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    stream = tokenizer.backend_tokenizer.encode(" ".join(map(text_of, articles))).ids
    question = tokenizer(" ".join(questions_of(articles)[:4]))["input_ids"][:QUESTION_TOKENS]
    texts = [tokenizer.decode(stream[length : 2 * length]) for length in LENGTHS]
    rows: list[tuple[str, ...]] = [
        ("model", "chunk", "from its state", "reading", "scanning by 64", "search", "error", "cache's error")
    ]
    for architecture, shape in MODELS.items():
        model = saved_model(scratch / architecture, architecture, shape)
        finer = saved_model(scratch / "finer", architecture, shape | {"chunk_size": 64})  # Mamba2's best on a CPU
        with built(scratch, model, texts, f"states.chunk_tokens={max(LENGTHS)}") as memory:
            for chunk in sorted(memory.search("all", k=len(LENGTHS)), key=lambda chunk: len(chunk.tokens)):
                whole = torch.tensor([[*chunk.tokens, *question]])
                ours, theirs, tuned, search = median_milliseconds(
                    [
                        partial(memory.generate, model, question, [chunk], max_new_tokens=1),
                        partial(model.generate, whole, max_new_tokens=1),
                        partial(finer.generate, whole, max_new_tokens=1),
                        partial(memory.search, tokenizer.decode(question)),
                    ],
                    REPEATS,
                )
                times = (f"{ours:.0f}", f"{theirs:.0f} ({theirs / ours:.1f}x)", f"{tuned:.0f} ({tuned / ours:.1f}x)")
                errors = errors_of(model, whole, memory.logits(model, question, [chunk]))
                rows.append((architecture, str(len(chunk.tokens)), *times, f"{search:.0f}", *errors))
    print(columns(rows))


def recall(articles: Articles, scratch: Path) -> None:
    """A hit is the chunk in which the answer begins. The window of a key was chosen on the even articles."""
    model, tokenizer = saved_model(scratch / "small", "mamba2", SMALL), AutoTokenizer.from_pretrained(TOKENIZER)
    rows: list[tuple[str, ...]] = [("documents", "key_tokens", "chunks", "articles", "questions", "at 1", "at 3")]
    for unit, separator in (("paragraphs", None), ("articles", "\n\n")):
        texts, asked = [], []
        for number, article in enumerate(articles):
            for group in [article["paragraphs"]] if separator else [[each] for each in article["paragraphs"]]:
                texts.append(text_of({"paragraphs": group}))
                encoding = tokenizer.backend_tokenizer.encode(texts[-1])
                for paragraph in group:
                    for question in paragraph["qas"]:
                        start = texts[-1].index(paragraph["context"]) + question["answers"][0]["answer_start"]
                        first = sum(end <= start for _, end in encoding.offsets) // 512 * 512
                        asked.append((number % 2, question["question"], tuple(encoding.ids[first : first + 512])))
        for window in (0, 32):
            with built(scratch, model, texts, f"states.key_tokens={window}") as memory:
                hits = [(odd, [c.tokens == gold for c in memory.search(text, k=3)]) for odd, text, gold in asked]
                for name, least in (("odd", 1), ("all", 0)):
                    own = [found for odd, found in hits if odd >= least]
                    rates = (f"{statistics.mean(any(found[:k]) for found in own):.1%}" for k in (1, 3))
                    rows.append((unit, str(window), str(len(memory)), name, str(len(own)), *rates))
    print(columns(rows))


def conversation(articles: Articles, scratch: Path) -> None:
    model, questions = saved_model(scratch / "small", "mamba2", SMALL), questions_of(articles)

    def opening(folder: Path) -> None:
        with gramtable.ConversationMemory(folder, model, tokenizer=tokenizer) as store:
            store.open(questions[0])

    tokenizer, lengths = AutoTokenizer.from_pretrained(model.name_or_path), (10, 100, 1000)
    stores = [gramtable.ConversationMemory(scratch / str(length), model) for length in lengths]
    for store, length in zip(stores, lengths, strict=True):
        for text in questions[:length]:
            store.add(text)
    routed = median_milliseconds([partial(store.open, questions[0]) for store in stores], 50)
    reopened = median_milliseconds([partial(opening, scratch / str(length)) for length in lengths], REPEATS)
    rows = [(str(n), f"{a:.1f}", f"{b:.0f}") for n, a, b in zip(lengths, routed, reopened, strict=True)]
    print(columns([("interactions", "open, ms", "with opening the store, ms"), *rows]))


def main() -> None:
    parts = {part.__name__: part for part in (latency, recall, conversation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="SQuAD-style JSON, which may be compressed with zstd")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with (zstandard.open if arguments.questions.suffix == ".zst" else open)(arguments.questions, "rb") as file:
        articles = json.load(file)["data"]
    Path("out").mkdir(exist_ok=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir="out") as scratch:
            parts[name](articles, Path(scratch))


if __name__ == "__main__":
    main()
