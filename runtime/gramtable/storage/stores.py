"""Record number → block and offset, for records of fixed and of varying size."""

from typing import NamedTuple

import numpy as np

from gramtable.storage.disk import Disk
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges, sorted_distinct
from gramtable_schemas.blocks import row_geometry, unpack_records, unpack_rows
from gramtable_schemas.manifest import Store


class Location(NamedTuple):
    """Where some records are. It is worked out once, for prefetching them and then for reading them."""

    blocks: list[int]  # distinct, ascending
    firsts: Array  # for each record, where its extent begins among `blocks`
    places: Array  # its place in that extent
    sizes: Array | int  # and the records in that extent


class RowStore:
    def __init__(self, store: Store, disk: Disk) -> None:
        self.row_bytes = store.record_bytes
        self._per_extent, self._span = row_geometry(store.record_bytes)
        self._first_rows = offsets_of(np.array([shard.records for shard in store.shards], np.int64))
        self._first_blocks = np.array([disk.first_block[shard.name] for shard in store.shards], np.int64)
        self.blocks = _blocks_of(store, disk)

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def first_records(self, blocks: int) -> Array:
        """About where each of the first few blocks begins, and where the last of them ends."""
        return np.minimum(np.arange(blocks + 1) * self._per_extent // self._span, len(self) - 1)

    def blocks_for(self, rows: int) -> int:
        """About how many blocks the first so many rows take."""
        return -(-rows // self._per_extent) * self._span

    def locate(self, rows: Array) -> Location:
        shards = self._first_rows.searchsorted(rows, "right") - 1
        extents, places = np.divmod(rows - self._first_rows[shards], self._per_extent)
        starts = self._first_blocks[shards] + extents * self._span
        blocks = sorted_distinct(starts if self._span == 1 else (starts[:, None] + np.arange(self._span)).reshape(-1))
        return Location(blocks.tolist(), blocks.searchsorted(starts), places, self._per_extent)

    def fetch(self, location: Location, tiers: Tiers) -> Array:
        blocks = tiers.read(location.blocks)
        return unpack_rows(blocks, self.row_bytes, location.firsts // self._span, location.places)

    def read(self, rows: Array, tiers: Tiers) -> Array:
        return self.fetch(self.locate(rows), tiers)


class RecordStore:
    def __init__(self, store: Store, disk: Disk) -> None:
        self.blocks = _blocks_of(store, disk)
        self._first_records = offsets_of(np.concatenate([disk.record_starts[shard.name] for shard in store.shards]))

    def first_records(self, blocks: int) -> Array:
        return self._first_records[: blocks + 1]

    def locate(self, records: Array) -> Location:
        starts = self._first_records.searchsorted(records, "right") - 1
        spans = self._first_records.searchsorted(records + 1, "right") - 1 - starts
        blocks = sorted_distinct(starts if spans.max(initial=0) <= 1 else ranges(starts, np.maximum(spans, 1)))
        numbers, firsts = (blocks + self.blocks.start).tolist(), self._first_records[starts]
        return Location(
            numbers, blocks.searchsorted(starts), records - firsts, self._first_records[starts + 1] - firsts
        )

    def fetch(self, location: Location, tiers: Tiers) -> Ragged:
        return unpack_records(tiers.read(location.blocks), location.firsts, location.places, location.sizes)

    def read(self, records: Array, tiers: Tiers) -> Ragged:
        return self.fetch(self.locate(records), tiers)


def _blocks_of(store: Store, disk: Disk) -> range:
    first = disk.first_block[store.shards[0].name]
    return range(first, first + sum(shard.blocks for shard in store.shards))
