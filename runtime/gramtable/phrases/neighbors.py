"""Searching a table's vectors by meaning, through the shards of its FAISS index."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gramtable.extras import needs_extra
from gramtable.phrases.reader import PhraseReader
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_LEAST_CANDIDATES, _CANDIDATES_PER_RESULT = 400, 10
_VECTORS_AT_ONCE = 1 << 14


def index_shards(generation: Generation) -> Iterator[Any]:
    """Reading checks a file whole, so FAISS never parses damaged bytes."""
    for file in generation.manifest.neighbors:
        yield _faiss().deserialize_index(np.frombuffer(generation.read(file), np.uint8))


def search(shards: Iterable[Any], queries: Array, k: int) -> list[tuple[Array, Array]]:
    """For each query, the IDs and inner products of at most `k` vectors, the nearest first."""
    best = [(np.empty(0, np.int64), np.empty(0, np.float32))] * len(queries)
    for shard in shards:
        if queries.shape[1] != shard.d:
            raise Error(f"The encoder gives {queries.shape[1]} values, and the table has {shard.d}. Use its own.")
        found = zip(best, *shard.search(queries.astype(np.float32), min(k, shard.ntotal)), strict=True)
        best = [_nearest(np.append(old[0], ids), np.append(old[1], scores), k) for old, scores, ids in found]
    return best


def nearest_phrases(reader: PhraseReader, queries: Array, k: int) -> list[tuple[Array, Array]]:
    """A compressed index only proposes candidates, which the table's own vectors then rank."""
    shards = index_shards(reader.generation) if reader.manifest.neighbors else exact_shards(reader)
    candidates = search(shards, queries, max(_LEAST_CANDIDATES, k * _CANDIDATES_PER_RESULT))
    return [_nearest(ids, reader.vectors(ids) @ query, k) for query, (ids, _) in zip(queries, candidates, strict=True)]


def exact_shards(reader: PhraseReader) -> Iterator[Any]:
    """Made from the vectors as they are read, for a table that has no index."""
    faiss, count = _faiss(), len(reader.vector_store or ())
    for first in range(0, count, _VECTORS_AT_ONCE):
        slots = np.arange(first, min(first + _VECTORS_AT_ONCE, count))
        shard = faiss.index_factory(reader.dim, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT)
        shard.add_with_ids(reader.vectors_in(slots), reader.slot_map.ids(slots).astype(np.int64))
        yield shard


def _nearest(ids: Array, scores: Array, k: int) -> tuple[Array, Array]:
    order = np.lexsort((ids, -scores))
    order = order[ids[order] >= 0][:k]  # FAISS fills missing places with -1
    return ids[order], scores[order]


def _faiss() -> Any:
    with needs_extra("search", "Searching by meaning"):
        import faiss
    return faiss
