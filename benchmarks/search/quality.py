"""nDCG@10 and the first hit on each set, beside bm25s and plain MiniLM, which are given each document whole."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import bm25s
import numpy as np
import Stemmer
from sentence_transformers import SentenceTransformer

import gramtable
from benchmarks.parts import Row
from benchmarks.quality.tasks import records_in
from benchmarks.search.sets import DEPTH, ENCODER, LANGUAGES, Setup, scored
from gramtable.retrieval.search import By

HEADING = ["nDCG@10 (first hit right)", *LANGUAGES, "Mean of the English"]
Search = Callable[[str], Iterable[str]]  # gives documents' IDs

_PASSAGES = 50  # enough for ten documents


def bm25s_tokens(texts: list[str], language: str = "en", **options: Any) -> Any:
    stemmer = Stemmer.Stemmer("en" if language == "zh" else language)
    return bm25s.tokenize(texts, stopwords=language, stemmer=stemmer, show_progress=False, **options)


def _bm25s(texts: list[str], ids: list[str], language: str) -> Search:
    (index := bm25s.BM25()).index(bm25s_tokens(texts, language), show_progress=False)

    def search(question: str) -> Iterable[str]:
        words = bm25s_tokens([question], language, return_ids=False)
        return [ids[number] for number in index.retrieve(words, k=DEPTH, show_progress=False).documents[0]]

    return search


def _minilm(texts: list[str], ids: list[str]) -> Search:
    vectors = (model := SentenceTransformer(ENCODER, device="cpu")).encode(texts, batch_size=8)
    return lambda question: [ids[number] for number in np.argsort(-vectors @ model.encode(question))[:DEPTH]]


def _ours(table: gramtable.Table, by: By, question: str) -> Iterable[str]:
    return [passage.document for passage in table.search(question, _PASSAGES, by=by)]


def _rows(setup: Setup, searches_of: Callable[[str], Iterable[tuple[str, Search | None]]]) -> list[Row]:
    figures: dict[str, dict[str, Any]] = {}
    for name in LANGUAGES:
        for label, search in searches_of(name):
            scores = [scored(search(own["question"]), own["gold"]) for own in setup.questions(name)] if search else []
            figures.setdefault(label, {})[name] = 100 * np.mean(scores, 0) if scores else None
    rows = []
    for label, own in figures.items():
        english = [own[name] for name, language in LANGUAGES.items() if language == "en"]
        mean = "" if any(each is None for each in english) else f"{np.mean(english, 0)[0]:.1f}"
        rows.append([label, *("" if each is None else "{:.1f} ({:.1f})".format(*each) for each in own.values()), mean])
    return rows


def peers(setup: Setup) -> list[Row]:
    def searches_of(name: str) -> Iterable[tuple[str, Search]]:
        documents = records_in(setup.corpus(name))
        texts, ids = [f"{own['title']}\n{own['text']}" for own in documents], [own["id"] for own in documents]
        return ("bm25s, with stemming", _bm25s(texts, ids, LANGUAGES[name])), ("MiniLM", _minilm(texts, ids))

    return [["Questions", *(str(len(setup.questions(name))) for name in LANGUAGES), ""], *_rows(setup, searches_of)]


def ours(setup: Setup) -> list[Row]:
    def searches_of(name: str) -> Iterable[tuple[str, Search | None]]:
        with gramtable.open(setup.built(name)) as table:
            yield "`words`", partial(_ours, table, "words")
            for by in ("meaning", "both"):
                yield f"`{by}`", partial(_ours, table, by) if table.reader.searcher.has_vectors else None
            yield "`reranked`, the commands' default", partial(_ours, table, table.reader.searcher.best_way[0])

    return _rows(setup, searches_of)
