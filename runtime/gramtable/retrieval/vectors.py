"""Finds passages by their vectors. Compact codes in memory propose some, and their rows on disk rank them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gramtable.retrieval.passages import PassageReader
from gramtable.storage.stores import RecordStore, RowStore
from gramtable.storage.tiers import Tiers
from gramtable.storage.vector_index import import_faiss, top_k
from gramtable_schemas.arrays import Array
from gramtable_schemas.rows import decode_vectors

RESCORED = 400


class PassageVectors:
    def __init__(self, reader: PassageReader) -> None:
        assert reader.retrieval.vectors
        stores, self._tiers, self._format = reader.generation.manifest.stores, reader.tiers, reader.retrieval.vectors
        self._rows = RowStore(stores["passage_vectors"], self._tiers.disk)
        self._codes = RecordStore(stores["passage_codes"], self._tiers.disk)

    @cached_property
    def _shards(self) -> list[Any]:
        """Each record is a FAISS index of consecutive passages. Its blocks are checked before FAISS parses it."""
        uncached = Tiers(self._tiers.disk, 0)
        records = (self._codes.read(np.array([number]), uncached).values for number in range(len(self._codes)))
        return list(map(import_faiss().deserialize_index, records))

    def rows(self, numbers: Array) -> Array:
        return decode_vectors(self._rows.read(numbers, self._tiers), self._format)

    def cosines(self, query: Array, numbers: Array) -> Array:
        return np.asarray((self.rows(numbers) * query).sum(1))  # a matrix product would round by the number of rows

    def nearest(self, query: Array, k: int, within: range) -> tuple[Array, Array]:
        wanted = max(RESCORED, 2 * k)
        numbers = np.array(within) if len(within) <= wanted else proposed(self._shards, query, wanted, within)
        return top_k(numbers, self.cosines(query, numbers), k)


def proposed(shards: Sequence[Any], query: Array, wanted: int, within: range) -> Array:
    """Finds the passages whose codes are nearest to a query."""
    faiss, first, found = import_faiss(), 0, []
    for shard in shards:
        start, stop = max(within.start - first, 0), min(within.stop - first, shard.ntotal)
        if start < stop:
            selector = faiss.IDSelectorRange(start, stop)
            only = faiss.SearchParameters(sel=selector) if stop - start < shard.ntotal else None
            (scores,), (numbers,) = shard.search(query[None], min(wanted, stop - start), params=only)
            found.append((numbers[numbers >= 0] + first, scores[numbers >= 0]))
        first += shard.ntotal
    numbers, scores = map(np.concatenate, zip(*found, strict=True))
    return top_k(numbers, scores, wanted)[0]
