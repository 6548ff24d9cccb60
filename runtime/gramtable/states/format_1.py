"""A table of states in format 1, which has chunks and keys of its own in place of passages."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from gramtable.storage.budget import plan_blocks
from gramtable.storage.disk import Disk
from gramtable.storage.reader import TableReader
from gramtable.storage.stores import RecordStore, RowStore
from gramtable.storage.tiers import Tiers
from gramtable.storage.vector_index import index_shards, search
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import damaged
from gramtable_schemas.states import State, StateFormat, decode_chunk, decode_state


class StateReader(TableReader):
    kind = "states"

    def _open(self, disk: Disk, opened: ExitStack) -> Tiers:
        if self.manifest.states is None:
            raise damaged(self.path, "its manifest describes no states")
        self.format: StateFormat = self.manifest.states
        self._states = RowStore(self.manifest.stores["states"], disk)
        self._chunks = RecordStore(self.manifest.stores["chunks"], disk)
        # Nothing tells which chunks will be asked for, so none is pinned.
        return Tiers(
            disk, *plan_blocks(self.resources.dram_bytes, [], len(self._states.blocks) + len(self._chunks.blocks))
        )

    @property
    def index_bytes(self) -> int:
        return sum(file.size for file in self.manifest.neighbors)

    @cached_property
    def _keys(self) -> list[Any]:
        return list(index_shards(self.generation))

    def nearest(self, query: Array, k: int) -> list[tuple[int, float]]:
        """Finds the nearest chunks. Each has several keys, and scores as the nearest of them does."""
        ((ids, scores),) = search(self._keys, query[None], k * self.manifest.counts["keys"]["layout"]["per_chunk"])
        firsts = np.sort(np.unique(ids, return_index=True)[1])[:k]
        return list(zip(ids[firsts].tolist(), scores[firsts].tolist(), strict=True))

    def chunk(self, number: int) -> tuple[tuple[int, ...], str]:
        return decode_chunk(self._chunks.read(np.array([number]), self.tiers).values.tobytes())

    def state(self, number: int) -> State:
        return decode_state(self._states.read(np.array([number]), self.tiers)[0], self.format)
