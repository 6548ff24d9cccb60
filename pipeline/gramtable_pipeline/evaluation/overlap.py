"""How much of a text also occurs in a table's corpus, as far as the table can tell."""

import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.bm25 import WordQuery
from gramtable.retrieval.passages import PassageReader
from gramtable_pipeline.calibration.repeats import in_counted_corpus
from gramtable_pipeline.mining.shingles import SHINGLE_TOKENS, covered, shingles
from gramtable_schemas.arrays import Array
from gramtable_schemas.passages import spell

_COPIED_RUN, _SEARCHED_TOKENS = 16, 64


def overlap(reader: PhraseReader, windows: list[Array]) -> dict[str, float]:
    """Measures the shares of tokens that end one of the longest n-grams, and that seem to be copied."""
    order, total = reader.index.max_order, sum(map(len, windows))
    known = copied = 0
    for window in windows:
        matches = reader.index.matches(window, np.arange(len(window)))[:, :order]
        known += int((matches[:, order - 1 :] >= 0).sum())
        is_copied = _in_passages(reader.passages, window) if reader.passages else in_counted_corpus(reader, window)
        copied += int(is_copied.sum())
    return {"order": order, "in_longest_ngrams": known / total, "copied": copied / total}


def _in_passages(reader: PassageReader, window: Array) -> Array:
    """Marks the tokens in long runs that a passage has too. Unlike the phrases, these hold the held-out text."""
    known, last = [np.empty(0, np.uint64)], len(reader.spellings) - 1
    for start in range(0, len(window), _SEARCHED_TOKENS - _COPIED_RUN + 1):
        text = spell(window[start : start + _SEARCHED_TOKENS].clip(max=last), reader.spellings)
        found = reader.records(WordQuery(reader.index, reader.analyzer.query(text)).best(2, range(reader.count))[0])
        known += (shingles(record.tokens[record.tokens >= 0]) for record in found)
    return covered(window, np.isin(shingles(window), np.concatenate(known)), _COPIED_RUN - SHINGLE_TOKENS + 1)
