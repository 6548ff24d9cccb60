"""Hashes of every eight consecutive tokens, which show how much of one text recurs in another."""

import numpy as np

from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.keys import BOUNDARY

SHINGLE_TOKENS = 8

_FILTER_BITS = 24


def shingles(stream: Array) -> Array:
    hashes, whole = stream.astype(np.uint64), stream != BOUNDARY
    for width, multiplier in ((1, 0x9E3779B97F4A7C15), (2, 0xC2B2AE3D27D4EB4F), (4, 0xFF51AFD7ED558CCD)):
        hashes = (hashes[:-width] * np.uint64(multiplier) + hashes[width:]) * np.uint64(multiplier)
        whole = whole[:-width] & whole[width:]
    return hashes.compress(whole)


def covered(stream: Array, is_chosen: Array, least_run: int = 1) -> Array:
    """Marks the tokens of some of a stream's shingles, where so many in a row are chosen."""
    boundaries = offsets_of(stream == BOUNDARY)
    starts = np.flatnonzero(boundaries[SHINGLE_TOKENS:] == boundaries[:-SHINGLE_TOKENS])[is_chosen]
    firsts, lasts = starts[: max(0, len(starts) - least_run + 1)], starts[least_run - 1 :]
    marks = np.zeros(len(stream), bool)
    marks[firsts[lasts - firsts == least_run - 1, None] + np.arange(SHINGLE_TOKENS + least_run - 1)] = True
    return marks


class ShingleSet:
    def __init__(self, hashes: Array) -> None:
        self._hashes = np.unique(hashes)
        self._filter = np.zeros(1 << _FILTER_BITS, bool)  # spares nearly all the binary searches
        self._filter[self._hashes >> 64 - _FILTER_BITS] = True

    def found_in(self, stream: Array) -> Array:
        hashes = shingles(stream)
        candidates = np.unique(hashes[self._filter[hashes >> 64 - _FILTER_BITS]])
        nearest = self._hashes.searchsorted(candidates).clip(max=len(self._hashes) - 1)
        return candidates.compress(self._hashes[nearest] == candidates)
