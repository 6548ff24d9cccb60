"""The shards of a table's FAISS index, searched as one."""

import numpy as np

from gramtable.extras import needs_extra
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error


class NeighborIndex:
    def __init__(self, generation: Generation) -> None:
        with needs_extra("search", "Searching by meaning"):
            import faiss
        # Reading checks a file whole, so FAISS never parses damaged bytes.
        contents = (np.frombuffer(generation.read(file), np.uint8) for file in generation.manifest.neighbors)
        self._shards = list(map(faiss.deserialize_index, contents))
        self.size: int = sum(shard.ntotal for shard in self._shards)

    def search(self, query: Array, k: int) -> tuple[Array, Array]:
        """The IDs and inner products of each shard's `k` nearest vectors, the nearest first."""
        if len(query) != self._shards[0].d:
            raise Error(f"The encoder gives {len(query)} values, and the table has {self._shards[0].d}. Use its own.")
        found = [shard.search(query[None].astype(np.float32), min(k, shard.ntotal)) for shard in self._shards]
        scores, ids = (np.concatenate([part[0] for part in parts]) for parts in zip(*found, strict=True))
        return nearest_first(ids[ids >= 0], scores[ids >= 0])  # FAISS fills missing places with -1


def nearest_first(ids: Array, scores: Array) -> tuple[Array, Array]:
    order = np.lexsort((ids, -scores))
    return ids[order], scores[order]


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise Error(f"{name} must be a whole number above 0, not {value!r}.")
