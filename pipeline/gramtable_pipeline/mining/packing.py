"""Token sequences packed into 64-bit words, so that sorting the words sorts the sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gramtable_schemas.arrays import Array

Words = list[Array]  # the most significant first

MOST_BUCKETS = 1 << 16
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Packing:
    """Packs `length` tokens of `bits` bits each. A token never straddles two words, and the last lies lowest."""

    bits: int
    length: int

    @property
    def layout(self) -> list[range]:
        """The tokens in each word."""
        per_word = 64 // self.bits
        return [range(first, min(first + per_word, self.length)) for first in range(0, self.length, per_word)]

    @property
    def widths(self) -> list[int]:
        return [len(places) * self.bits for places in self.layout]

    def pack_windows(self, stream: Array, starts: Array) -> Words:
        """Packs the windows of an unsigned stream that begin where the mask `starts` is set."""
        words = []
        for places in self.layout:
            word = stream[places[0] :][: len(starts)].astype(np.uint64)
            for place in places[1:]:
                word <<= self.bits
                word |= stream[place:][: len(starts)]
            words.append(word[starts])
        return words

    def pack_rows(self, rows: Array) -> Words:
        """Packs the first `length` tokens of each row."""
        tokens = rows.astype(np.uint64)
        shifted = ([tokens[:, place] << (places[-1] - place) * self.bits for place in places] for places in self.layout)
        return [np.bitwise_or.reduce(parts) for parts in shifted]

    def unpack(self, words: Words) -> Array:
        tokens = np.empty((len(words[0]), self.length), np.uint32)
        for word, places in zip(words, self.layout, strict=True):
            for place in places:
                tokens[:, place] = (word >> (places[-1] - place) * self.bits) & self.token_mask
        return tokens

    @property
    def token_mask(self) -> int:
        return (1 << self.bits) - 1

    def without_last(self, words: Words) -> Words:
        return [*words[:-1], words[-1] >> self.bits]


def sort_order(words: Sequence[Array], widths: Sequence[int]) -> Array:
    """Returns a stable argsort of several words.

    It is a radix sort whose passes sort a digit packed above the row's position, because NumPy's SIMD sort of plain
    words is several times faster than its argsort or lexsort.
    """
    count = len(words[0])
    position_bits = max(count - 1, 1).bit_length()
    positions, order = np.arange(count, dtype=np.uint64), None
    for word, width in zip(reversed(words), reversed(widths), strict=True):
        for shift in range(0, width, 64 - position_bits):
            digits = (word if order is None else word[order]) >> shift
            digits <<= position_bits
            digits |= positions
            digits.sort()
            digits &= (1 << position_bits) - 1
            order = digits.view(np.int64) if order is None else order[digits.view(np.int64)]
    return positions.view(np.int64) if order is None else order


def group_starts(words: Words) -> Array:
    """Finds where each run of equal keys begins."""
    changes = np.ones(len(words[0]), bool)
    np.not_equal(words[0][1:], words[0][:-1], out=changes[1:])
    for word in words[1:]:
        changes[1:] |= word[1:] != word[:-1]
    return np.flatnonzero(changes)


def buckets_of(words: Words, buckets: int) -> Array:
    hashes = words[0] * MIXER
    for word in words[1:]:
        hashes ^= word
        hashes *= MIXER
    hashes >>= 32
    hashes *= buckets
    hashes >>= 32
    return hashes.astype(np.uint16)


def rows_by_bucket(targets: Array) -> Iterator[tuple[int, Array]]:
    """Yields each bucket that has any rows, with those rows in their order."""
    rows = np.split(np.argsort(targets, kind="stable"), np.bincount(targets).cumsum()[:-1])
    return ((bucket, own) for bucket, own in enumerate(rows) if len(own))
