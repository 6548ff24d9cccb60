"""A table of rows, read in batches by their numbers in the original matrix."""

from contextlib import ExitStack
from functools import cached_property

import numpy as np

from gramtable.storage.budget import plan_blocks
from gramtable.storage.disk import Disk
from gramtable.storage.reader import TableReader
from gramtable.storage.stores import RowStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error, damaged
from gramtable_schemas.hashing import Hashing, decode_hashing


class NoSuchRow(Error, IndexError):
    """An ID is outside the matrix."""


class RowReader(TableReader):
    kind = "rows"

    def _open(self, disk: Disk, opened: ExitStack) -> Tiers:
        if self.manifest.rows is None or self.manifest.matrix is None:
            raise damaged(self.path, "its manifest describes no matrix")
        self.format, self.matrix = self.manifest.rows, self.manifest.matrix
        self.store = store = RowStore(self.manifest.stores["rows"], disk)
        self.slot_map = self._slot_map(disk, len(store))
        hot = store.blocks_for(self.slot_map.listed)  # only these are in any order, so only these are worth pinning
        ranked = (store.blocks, lambda blocks: store.first_records(min(blocks, hot)))
        return Tiers(disk, *plan_blocks(self.resources.dram_bytes - self.index_bytes, [ranked], 0))

    @property
    def index_bytes(self) -> int:
        return self.slot_map.nbytes

    @cached_property
    def hashing(self) -> Hashing | None:
        file = self.manifest.files.get("hashing")
        return decode_hashing(self.generation.read(file), self.generation.path(file)) if file else None

    def slots(self, ids: Array) -> Array:
        if ids.size and ids.dtype.kind not in "iu":
            raise Error(f"Row IDs must be integers, and these are {ids.dtype}.")
        ids = ids.reshape(-1).astype(np.int64, copy=False)
        if len(outside := ids[(ids < 0) | (ids >= len(self.store))]):
            raise NoSuchRow(f"{self.path} has no row {outside[0]}: its rows run from 0 to {len(self.store) - 1}.")
        return self.slot_map.slots(ids)
