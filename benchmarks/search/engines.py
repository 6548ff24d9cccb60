"""Indexes and queries with each engine. Each runs in a process of its own, so the peak memory is its own."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

DEPTH = 10
_COLD_QUERIES = 20


class Measured(NamedTuple):
    opening: float  # seconds
    first_pass: float  # milliseconds a query, on average
    warm: float
    peak_bytes: int


def _texts(corpus: Path) -> list[str]:
    return [json.loads(line)["text"] for part in sorted(corpus.iterdir()) for line in part.open(encoding="utf-8")]


def index_with_bm25s(corpus: Path, out: Path) -> float:
    import bm25s
    import Stemmer

    texts, started = _texts(corpus), time.perf_counter()
    words = bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("en"), show_progress=False)
    (index := bm25s.BM25()).index(words, show_progress=False)
    index.save(out, show_progress=False)
    seconds = time.perf_counter() - started
    index.save(out, corpus=texts, show_progress=False)
    return seconds


def index_with_tantivy(corpus: Path, out: Path) -> float:
    import tantivy

    texts, started = _texts(corpus), time.perf_counter()
    schema = tantivy.SchemaBuilder().add_text_field("text", True, tokenizer_name="en_stem", index_option="freq").build()
    out.mkdir(exist_ok=True)
    writer = tantivy.Index(schema, str(out), reuse=False).writer()
    for text in texts:
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()
    return time.perf_counter() - started


def gramtable_opener() -> Callable[[Path], Callable[[str], Any]]:
    import gramtable

    def opened(folder: Path) -> Callable[[str], Any]:
        table = gramtable.open(folder, dram="256MiB")
        return lambda text: table.search(text, DEPTH)

    return opened


def bm25s_opener(with_texts: bool = True) -> Callable[[Path], Callable[[str], Any]]:
    import bm25s
    import Stemmer

    def opened(folder: Path) -> Callable[[str], Any]:
        index, stemmer = bm25s.BM25.load(folder, load_corpus=with_texts), Stemmer.Stemmer("en")
        options = {"stopwords": "en", "stemmer": stemmer, "return_ids": False, "show_progress": False}
        return lambda text: index.retrieve(bm25s.tokenize([text], **options), k=DEPTH, show_progress=False)

    return opened


def tantivy_opener() -> Callable[[Path], Callable[[str], Any]]:
    import tantivy

    def opened(folder: Path) -> Callable[[str], Any]:
        searcher = (index := tantivy.Index.open(str(folder))).searcher()

        def search(text: str) -> Any:
            query = index.parse_query("".join(each if each.isalnum() else " " for each in text), ["text"])
            return [searcher.doc(address) for _, address in searcher.search(query, DEPTH, count=False).hits]

        return search

    return opened


def _milliseconds(search: Callable[[str], Any], questions: list[str]) -> float:
    started = time.perf_counter()
    for question in questions:
        search(question)
    return 1000 * (time.perf_counter() - started) / len(questions)


def measure(opener: Callable[[], Any], folder: Path, questions: list[str]) -> Measured:
    opened, started = opener(), time.perf_counter()
    search = opened(folder)
    times = time.perf_counter() - started, _milliseconds(search, questions), _milliseconds(search, questions)
    return Measured(*times, 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))


def cold_milliseconds(folder: Path, questions: list[str]) -> float:
    """Times the first query of a table that was just opened, with none of its files in the page cache."""
    from benchmarks.cold import evict_table

    times = []
    for question in questions[:_COLD_QUERIES]:
        evict_table(folder)
        times.append(_milliseconds(gramtable_opener()(folder), [question]))
    return statistics.median(times)
