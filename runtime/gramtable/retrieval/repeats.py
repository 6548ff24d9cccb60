"""Keeps passages that repeat or overlap a better one out of the first hits."""

from collections.abc import Callable, Iterator, Set
from itertools import chain, compress, filterfalse, islice
from typing import NamedTuple

import numpy as np

from gramtable.retrieval.passages import PassageReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.passages import PassageRecord, spell
from gramtable_schemas.words import words_in

Ranking = Callable[[int], tuple[Array, Array]]  # gives the numbers and scores of so many passages, the best first

_SHINGLE_WORDS, _NEW_SHARE = 8, 0.55
_FIRST_HITS = 8
_SPARE, _COMPARED = 4, 1000  # passages that are ranked at first beyond those asked for, and at most for repeats


class Hit(NamedTuple):
    number: int
    score: float
    record: PassageRecord


def hits_of(reader: PassageReader, numbers: Array, scores: Array) -> list[Hit]:
    return list(map(Hit, numbers.tolist(), scores.tolist(), reader.records(numbers)))


def without_crowding(reader: PassageReader, ranking: Ranking, keys: Set[int], k: int) -> list[Hit]:
    """Returns the best `k`, where a repeat comes after the first eight other passages.

    A repeat has about half its words or more in runs that better passages have, and none of the query's `keys` in the
    rest, or in a heading of its own.
    """
    hits, repeats, seen, seen_labels = list[Hit](), list[Hit](), set[tuple[str, ...]](), set[str]()
    ranked = _in_turn(reader, ranking, k)
    for hit in ranked:
        words = words_in(spell(hit.record.tokens, reader.spellings))
        shingles, labels = _shingles(words), words_in(" ".join(hit.record.origin.labels()))
        new = words if seen.isdisjoint(shingles) else _outside(words, [shingle in seen for shingle in shingles])
        news = map(reader.analyzer.key, chain(new, filterfalse(seen_labels.__contains__, labels)))
        if len(new) <= _NEW_SHARE * len(words) and keys.isdisjoint(news):
            repeats.append(hit)
        else:
            hits.append(hit)
            seen.update(shingles)
            seen_labels.update(labels)
        if len(hits) == min(k, _FIRST_HITS) or len(hits) + len(repeats) == _COMPARED:
            break
    return list(islice(chain(hits, repeats, ranked), k))


def _in_turn(reader: PassageReader, ranking: Ranking, k: int) -> Iterator[Hit]:
    """Ranks deeper only when it must."""
    given, depth = set[int](), k + _SPARE
    while True:
        numbers, scores = ranking(depth)
        new = [place for place, number in enumerate(numbers.tolist()) if number not in given]
        yield from hits_of(reader, numbers[new], scores[new])
        if len(numbers) < depth or depth >= _COMPARED:
            return
        given.update(numbers.tolist())
        depth = min(8 * depth, _COMPARED)


def _shingles(words: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(words[first:] for first in range(_SHINGLE_WORDS)), strict=False)) or [tuple(words)]


def _outside(words: list[str], are_seen: list[bool]) -> list[str]:
    """Lists the words that are in none of the shingles that were seen."""
    return list(compress(words, np.convolve(are_seen, np.ones(_SHINGLE_WORDS)) == 0))
