"""Searching a table's vectors by meaning, through the shards of its FAISS index."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.vector_index import import_faiss, index_shards, search, top_k
from gramtable_schemas.arrays import Array

_LEAST_CANDIDATES, _CANDIDATES_PER_RESULT = 400, 10
_VECTORS_AT_ONCE = 1 << 14


def nearest_phrases(reader: PhraseReader, queries: Array, k: int) -> list[tuple[Array, Array]]:
    """Finds each query's nearest phrases. A compressed index proposes some, and the table's own vectors rank them."""
    shards = index_shards(reader.generation) if reader.manifest.neighbors else exact_shards(reader)
    candidates = search(shards, queries, max(_LEAST_CANDIDATES, k * _CANDIDATES_PER_RESULT))
    return [top_k(ids, reader.vectors(ids) @ query, k) for query, (ids, _) in zip(queries, candidates, strict=True)]


def exact_shards(reader: PhraseReader) -> Iterator[Any]:
    """Makes exact indexes from the vectors as they are read, for a table that has no index."""
    faiss, count = import_faiss(), len(reader.vector_store or ())
    for first in range(0, count, _VECTORS_AT_ONCE):
        slots = np.arange(first, min(first + _VECTORS_AT_ONCE, count))
        shard = faiss.index_factory(reader.dim, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT)
        shard.add_with_ids(reader.vectors_in(slots), reader.slot_map.ids(slots).astype(np.int64))
        yield shard
