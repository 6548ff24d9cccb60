"""Figures about a table's phrases."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.phrases import FRAME_PHRASES, KINDS, PhraseColumns

_POINTS = 160


class Zipf(NamedTuple):
    """A fit of Zipf's law: count ≈ scale · rank ** -exponent."""

    ranks: Array
    counts: Array
    exponent: float
    scale: float


def zipf_of(reader: PhraseReader) -> Zipf:
    """Fits Zipf's law by least squares.

    The ranks are evenly spaced in their logarithm, or the long tail would decide alone.
    """
    ranks = np.geomspace(1, reader.manifest.entries, _POINTS).round().astype(np.int64)
    counts = np.array([reader.phrase(rank - 1).count for rank in ranks.tolist()])
    slope, intercept = np.polyfit(np.log(ranks), np.log(counts), 1) if ranks[-1] > 1 else (0, np.log(counts[0]))
    return Zipf(ranks, counts, abs(float(slope)), float(np.exp(intercept)))


def frames_of(reader: PhraseReader) -> Iterator[PhraseColumns]:
    return map(reader.frame, range(-(-reader.manifest.entries // FRAME_PHRASES)))


def by_order(reader: PhraseReader) -> list[tuple[str, int]]:
    entries: Counter[str] = Counter()
    for length, count in reader.manifest.counts["rank"]["by_length"].items():
        entries[f"{length}-grams" if int(length) <= reader.index.max_order else "longer names"] += count
    return list(entries.items())


def most_frequent(reader: PhraseReader, kind: str, most: int) -> list[tuple[str, int]]:
    """Texts and counts. A name is two phrases, with a space before it and without, and the commoner is given."""
    left, counts = reader.manifest.counts["rank"]["by_kind"].get(kind, 0), dict[str, int]()
    for frame in frames_of(reader):
        if not left or len(counts) >= most:
            break
        for phrase in map(frame.phrase, np.flatnonzero(frame.kinds == KINDS.index(kind)).tolist()):
            counts.setdefault(phrase.text.strip(), phrase.count)
            left -= 1
    return list(counts.items())[:most]
