"""Vectorised helpers for runs of unequal length."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    """Returns where each run starts, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """Concatenates `arange(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    indices: Array = (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
    return indices


def sorted_distinct(values: Array) -> Array:
    """Does what `np.unique` does, in a third of its time for the few values of one step."""
    ascending = np.sort(values)
    is_first = np.ones(len(values), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=is_first[1:])
    return ascending.compress(is_first)


class Ragged(NamedTuple):
    """Run `i` is `values[offsets[i]:offsets[i + 1]]`, as in Arrow."""

    values: Array
    offsets: Array

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls(np.frombuffer(b"".join(items), np.uint8), offsets_of(lengths))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def run(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def to_bytes(self) -> list[bytes]:
        data = self.values.tobytes()
        return [data[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def spread(self, places: Array, count: int) -> "Ragged":
        """Puts the runs at ascending places among `count`. The others are empty."""
        return Ragged(self.values, offsets_of(np.bincount(places, self.lengths, count).astype(np.int64)))

    def between(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
