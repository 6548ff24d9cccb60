"""Word search among a million passages, beside bm25s and tantivy."""

import json
import multiprocessing
import random
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cold import evict
from benchmarks.common import build_seconds, table_bytes, texts_in
from benchmarks.parts import Row
from benchmarks.search import engines
from benchmarks.search.sets import SEARCH_ONLY, Setup
from gramtable.storage.generation import read_manifest
from gramtable.storage.sizes import format_size
from gramtable_schemas.manifest import MANIFEST_NAME

HEADING = ["A million passages", "Indexing", "Opening, cold", "A query: first pass", "Second pass", "Peak memory"]
PASSAGES, _FILES, _SENTENCES = 1_000_000, 20, 4


def sentences_in(setup: Setup) -> list[str]:
    texts = (text for name in ("wikipedia", "arxiv") for text in texts_in(str(setup.data / name / "train")))
    return [own for text in texts for own in re.split(r"(?<=[a-z)]\.)\s+|\n+", text) if 40 < len(own) < 300]


def _corpus(setup: Setup) -> Path:
    """Writes passages of four real sentences each, drawn at random."""
    if not (folder := setup.out / "million-corpus").exists():
        sentences, choose = sentences_in(setup), random.Random(0)
        folder.mkdir(parents=True)
        for part in range(_FILES):
            texts = (" ".join(choose.choices(sentences, k=_SENTENCES)) for _ in range(PASSAGES // _FILES))
            (folder / f"{part:02}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return folder


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def million(setup: Setup) -> list[Row]:
    corpus, questions = _corpus(setup), [own["question"] for own in setup.questions("nq")]
    table, by_bm25s, by_tantivy = (setup.out / f"million-{name}" for name in ("table", "bm25s", "tantivy"))
    if not (table / MANIFEST_NAME).exists():
        build_seconds(corpus, table, *SEARCH_ONLY)
    manifest = read_manifest(table)

    def row(label: str, indexing: str, opener: Callable[[], Any], folder: Path) -> Row:
        evict(filter(Path.is_file, folder.rglob("*")))
        opening, *times, peak = _apart(engines.measure, opener, folder, questions)
        return [label, indexing, f"{opening:.2f} s", *(f"{time:.2f} ms" for time in times), format_size(peak)]

    ours = "{postings:.0f} s, after {passages:.0f} s of cutting".format(**manifest.seconds)
    size = f"{manifest.counts['passages']['passages']:,} passages, {format_size(table_bytes(table, 'postings'))}"
    return [
        row(f"gramtable: {size} of postings", ours, engines.gramtable_opener, table),
        row("bm25s", f"{_apart(engines.index_with_bm25s, corpus, by_bm25s):.0f} s", engines.bm25s_opener, by_bm25s),
        row("bm25s, with no texts to return", "", partial(engines.bm25s_opener, False), by_bm25s),
        row(
            "tantivy",
            f"{_apart(engines.index_with_tantivy, corpus, by_tantivy):.0f} s",
            engines.tantivy_opener,
            by_tantivy,
        ),
        [
            "gramtable, the first query, cold",
            "",
            "",
            f"{_apart(engines.cold_milliseconds, table, questions):.0f} ms",
            "",
            "",
        ],
    ]
