"""Sets of token sequences, of bounded size. They err only by holding too much."""

import numpy as np

from gramtable_pipeline.mining.packing import MIXER
from gramtable_schemas.arrays import Array

_LEAST_BITS, _MOST_BITS = 16, 30  # as powers of two


class BitFilter:
    """A set of hashes that keeps one bit for each: a Bloom filter with one hash function."""

    def __init__(self, bits: Array) -> None:
        self.bits = bits
        self._shift = 64 - (8 * len(bits) - 1).bit_length()

    @classmethod
    def empty(cls, bits: int) -> "BitFilter":
        return cls(np.zeros(1 << min(max(bits.bit_length(), _LEAST_BITS), _MOST_BITS) - 3, np.uint8))

    def add(self, hashes: Array) -> None:
        np.bitwise_or.at(self.bits, *self._places(hashes))

    def has(self, hashes: Array) -> Array:
        places, masks = self._places(hashes)
        found: Array = self.bits[places] & masks != 0
        return found

    def _places(self, hashes: Array) -> tuple[Array, Array]:
        numbers = (hashes >> self._shift).view(np.int64)
        return numbers >> 3, np.uint8(1) << (numbers.astype(np.uint8) & 7)


def extend(hashes: Array, tokens: Array) -> None:
    """Turns the hashes of sequences into those of the same with one more token."""
    hashes += tokens
    hashes += 1
    hashes *= MIXER


def hashes_of(columns: list[Array]) -> Array:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for tokens in columns:
        extend(hashes, tokens.astype(np.uint32, copy=False))
    return hashes
