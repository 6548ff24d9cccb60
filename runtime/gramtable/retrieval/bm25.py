"""Exact BM25, with Lucene's inverse document frequency. MaxScore spares it most of the common terms' postings."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from gramtable.retrieval.postings import WordIndex
from gramtable.storage.vector_index import top_k
from gramtable_schemas.arrays import Array

_K1, _B = 1.2, 0.75
_ROUNDING = 1 - 1e-9  # so that a sum in another order prunes no tie


def idf(holders: int, passages: int) -> float:
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


class WordQuery:
    """Scores passages for weighted terms. It adds the terms in one order, so a score never depends on `k`."""

    def __init__(self, index: WordIndex, weights: Mapping[int, float]) -> None:
        self._index, found = index, zip(weights.values(), index.terms(weights), strict=True)
        bounded = (
            (weight * idf(term.passages, index.count) * (_K1 + 1), term) for weight, term in found if term.passages
        )
        self._terms = sorted(bounded, reverse=True)  # each after the most that it can add

    def _saturated(self, numbers: Array, frequencies: Array) -> Array:
        damping = self._index.lengths[numbers] * (_K1 * _B / self._index.mean_length) + _K1 * (1 - _B)
        return np.asarray(frequencies / (frequencies + damping))

    def scores(self, numbers: Array) -> Array:
        """Scores some passages, whose numbers ascend."""
        scores = np.zeros(len(numbers))
        for bound, term in self._terms:
            scores += bound * self._saturated(numbers, self._index.frequencies(term, numbers))
        return scores

    def best(self, k: int, within: range) -> tuple[Array, Array]:
        """Returns the numbers and scores of at most `k` passages that hold a term. Ties go to the lower number."""
        numbers, scores = np.empty(0, np.int64), np.empty(0)
        still_to_add = list(accumulate(bound for bound, _ in reversed(self._terms)))
        for (bound, term), rest in zip(self._terms, reversed(still_to_add), strict=True):
            if rest < (threshold := _kth_highest(scores, k)):  # no passage that has been passed over can catch up
                has_chance = scores >= threshold - rest
                numbers, scores = numbers[has_chance], scores[has_chance]
                scores += bound * self._saturated(numbers, self._index.frequencies(term, numbers))
            else:
                held, frequencies = self._index.postings(term, within)
                numbers, scores = _united(numbers, scores, held, bound * self._saturated(held, frequencies))
        is_best = scores >= _kth_highest(scores, k)
        return top_k(numbers[is_best], scores[is_best], k)


def _kth_highest(scores: Array, k: int) -> float:
    return float(np.partition(scores, -k)[-k]) * _ROUNDING if len(scores) >= k else 0


def _united(numbers: Array, scores: Array, others: Array, added: Array) -> tuple[Array, Array]:
    """Adds up two lists of scores, each by ascending number."""
    if not len(numbers) or not len(others):
        return (numbers, scores) if len(numbers) else (others, added)
    places = others.searchsorted(numbers)
    is_shared = others.take(places, mode="clip") == numbers
    added[places[is_shared]] += scores[is_shared]
    own = ~is_shared
    return np.insert(others, places[own], numbers[own]), np.insert(added, places[own], scores[own])
