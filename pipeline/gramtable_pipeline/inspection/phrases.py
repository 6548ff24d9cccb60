"""Figures about a table's phrases."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramtable.reader import PhraseReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.phrases import FRAME_PHRASES, KINDS, Phrase, PhraseColumns

_POINTS = 160


class Zipf(NamedTuple):
    """count ≈ scale · rank ** -exponent"""

    ranks: Array
    counts: Array
    exponent: float
    scale: float


def zipf_of(reader: PhraseReader) -> Zipf:
    """By least squares at ranks that are evenly spaced in their logarithm, or the long tail would decide alone."""
    ranks = np.geomspace(1, reader.manifest.entries, _POINTS).round().astype(np.int64)
    counts = np.array([reader.phrase(rank - 1).count for rank in ranks.tolist()])
    slope, intercept = np.polyfit(np.log(ranks), np.log(counts), 1) if ranks[-1] > 1 else (0, np.log(counts[0]))
    return Zipf(ranks, counts, abs(float(slope)), float(np.exp(intercept)))


def frames_of(reader: PhraseReader) -> Iterator[PhraseColumns]:
    return map(reader.frame, range(-(-reader.manifest.entries // FRAME_PHRASES)))


def most_frequent(reader: PhraseReader, kind: str, most: int) -> list[Phrase]:
    most, found = min(most, reader.manifest.counts["rank"]["by_kind"].get(kind, 0)), list[Phrase]()
    for frame in frames_of(reader):
        found += map(frame.phrase, np.flatnonzero(frame.kinds == KINDS.index(kind)).tolist())
        if len(found) >= most:
            break
    return found[:most]
