"""Reads and searches the shards of a table's FAISS index."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gramtable.extras import needs_extra
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error


def index_shards(generation: Generation) -> Iterator[Any]:
    """Loads the FAISS shards. Each file is checked whole first, so FAISS never parses damaged bytes."""
    for file in generation.manifest.neighbors:
        yield import_faiss().deserialize_index(np.frombuffer(generation.read(file), np.uint8))


def search(shards: Iterable[Any], queries: Array, k: int) -> list[tuple[Array, Array]]:
    """Returns, for each query, the IDs and inner products of at most `k` vectors, the nearest first."""
    best = [(np.empty(0, np.int64), np.empty(0, np.float32))] * len(queries)
    for shard in shards:
        if queries.shape[1] != shard.d:
            raise Error(f"The encoder gives {queries.shape[1]} values, and the table has {shard.d}. Use its own.")
        found = zip(best, *shard.search(queries.astype(np.float32), min(k, shard.ntotal)), strict=True)
        best = [top_k(np.append(old[0], ids), np.append(old[1], scores), k) for old, scores, ids in found]
    return best


def top_k(ids: Array, scores: Array, k: int) -> tuple[Array, Array]:
    order = np.lexsort((ids, -scores))
    order = order[ids[order] >= 0][:k]  # FAISS fills missing places with -1
    return ids[order], scores[order]


def import_faiss() -> Any:
    with needs_extra("search", "Searching by meaning"):
        import faiss
    return faiss
