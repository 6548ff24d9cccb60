"""How much of a text also occurs in a table's corpus, as far as the table can tell."""

import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.bm25 import WordQuery
from gramtable.retrieval.passages import PassageReader
from gramtable_pipeline.calibration.repeats import verdicts_on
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
        if reader.passages:
            copied += _in_passages(reader.passages, window)
        else:
            copied += _copied(reader, window)
    return {"order": order, "in_longest_ngrams": known / total, "copied": copied / total}


def _in_passages(reader: PassageReader, window: Array) -> int:
    """Counts the tokens in long runs that a passage has too."""
    is_copied, last = np.zeros(len(window), bool), len(reader.spellings) - 1
    for start in range(0, len(window), _SEARCHED_TOKENS - _COPIED_RUN + 1):
        tokens = window[start : start + _SEARCHED_TOKENS]
        query = WordQuery(reader.index, reader.analyzer.query(spell(tokens.clip(max=last), reader.spellings)))
        found = reader.records(query.best(2, range(reader.count))[0])
        known = {run for record in found for run in _runs(tuple(record.tokens[record.tokens >= 0].tolist()))}
        for place, run in enumerate(_runs(tuple(tokens.tolist())), start):
            is_copied[place : place + _COPIED_RUN] |= run in known
    return int(is_copied.sum())


def _runs(tokens: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [tokens[place : place + _COPIED_RUN] for place in range(len(tokens) - _COPIED_RUN + 1)]


def _copied(reader: PhraseReader, window: Array) -> int:
    """Counts the tokens in the stretches where the continuations confirm many, and refute none."""
    verdicts = verdicts_on(reader, window)
    refuted = np.concatenate([[0], verdicts.refuted, [len(window)]])
    return int(np.diff(refuted)[np.diff(verdicts.confirmed.searchsorted(refuted)) >= _COPIED_RUN].sum())
