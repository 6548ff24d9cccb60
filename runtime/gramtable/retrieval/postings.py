"""Reads the word index through the tiers: only the blocks of a list that a query needs."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramtable.storage.stores import RecordStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES
from gramtable_schemas.postings import (
    FREQUENCY,
    LENGTH_KEY,
    POSTING,
    SIZE_BYTES,
    TERM,
    bucket_of,
    head_bytes,
    is_dense,
    list_bytes,
)

_REMEMBERED_TERMS = 4096


class Term(NamedTuple):
    passages: int  # that hold it
    address: int  # of its list, in bytes


_ABSENT = Term(0, 0)


class WordIndex:
    """Remembers the latest terms, because each decoding step asks for most of those of the step before."""

    def __init__(self, store: RecordStore, tiers: Tiers, count: int) -> None:
        self._store, self._tiers, self.count, self._terms = store, tiers, count, dict[int, Term]()

    @cached_property
    def lengths(self) -> Array:
        """Each passage's number of terms."""
        (term,) = self.terms([LENGTH_KEY])
        return self._read(term.address, list_bytes(self.count, self.count)).view(FREQUENCY)

    @cached_property
    def mean_length(self) -> float:
        return float(self.lengths.mean())

    def blocks_of(self, keys: Iterable[int]) -> list[int]:
        """Lists the blocks that `terms` would read."""
        store, unknown = self._store, (key for key in keys if key not in self._terms)
        return sorted({store.first_block(bucket_of(key, len(store))) for key in unknown})

    def terms(self, keys: Collection[int]) -> list[Term]:
        if len(known := self._terms) > _REMEMBERED_TERMS:
            self._terms = known = {}
        if len(blocks := self.blocks_of(keys)) > 1:
            self._tiers.gather(blocks)
        return [known.get(key) or known.setdefault(key, self._find(key)) for key in keys]

    def _find(self, key: int) -> Term:
        address, head = self._store.opening(bucket_of(key, len(self._store)), self._tiers)
        if len(head) and len(head) < head_bytes(head):
            head = self._read(address, head_bytes(head))
        address += (size := head_bytes(head))
        for own, passages in head[SIZE_BYTES:size].view(TERM).tolist():
            if own == key:
                return Term(passages, address)
            address += list_bytes(passages, self.count)
        return _ABSENT

    def _read(self, address: int, size: int) -> Array:
        first, skipped = divmod(address, BLOCK_BYTES)
        blocks = self._tiers.read(list(range(first, first - (skipped + size) // -BLOCK_BYTES)))
        return blocks.reshape(-1)[skipped : skipped + size]

    def postings(self, term: Term, within: range) -> tuple[Array, Array]:
        """Returns the passages that hold a term, ascending, and how often each does."""
        if is_dense(term.passages, self.count):
            size = FREQUENCY.itemsize
            frequencies = self._read(term.address + size * within.start, size * len(within)).view(FREQUENCY)
            held = np.flatnonzero(frequencies > 0)
            return held + within.start, frequencies[held]
        postings = self._read(term.address, list_bytes(term.passages, self.count)).view(POSTING)
        numbers = postings["passage"].astype(np.int64)
        own = slice(*numbers.searchsorted([within.start, within.stop])) if len(within) < self.count else slice(None)
        return numbers[own], postings["frequency"][own]

    def frequencies(self, term: Term, numbers: Array) -> Array:
        """Counts a term in each of some passages, whose numbers never fall."""
        if not term.passages or not len(numbers):
            return np.zeros(len(numbers), FREQUENCY)
        if is_dense(term.passages, self.count):
            # All that is in a bucket has an even size, so no frequency straddles two blocks.
            blocks, places = np.divmod(term.address + FREQUENCY.itemsize * numbers, BLOCK_BYTES)
            is_new = np.diff(blocks, prepend=-1) > 0
            return self._tiers.visit(blocks[is_new].tolist(), _taken, is_new.cumsum() - 1, places // FREQUENCY.itemsize)
        held, frequencies = self.postings(term, range(self.count))
        places = held.searchsorted(numbers).clip(max=len(held) - 1)
        return np.asarray(frequencies[places] * (held[places] == numbers))


def _taken(blocks: Array, slots: Array, owners: Array, places: Array) -> Array:
    return np.asarray(blocks.view(FREQUENCY)[slots[owners], places])
