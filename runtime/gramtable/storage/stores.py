"""Finds a record's block and offset by its number, for records of fixed and of varying size."""

from typing import NamedTuple, Protocol

import numpy as np

from gramtable.storage.disk import FLIGHT_BLOCKS, Disk
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges, sorted_distinct
from gramtable_schemas.blocks import BLOCK_BYTES, END_BYTES, row_geometry, unpack_records, unpack_rows
from gramtable_schemas.manifest import Store


class BlockSource(Protocol):
    def read(self, numbers: list[int], /) -> Array: ...


class Placement(NamedTuple):
    """Where some records are. It is worked out once, for prefetching them and then for reading them."""

    blocks: list[int]  # distinct, ascending
    firsts: Array  # for each record, where its extent begins among `blocks`
    places: Array  # its place in that extent
    sizes: Array | int  # and the records in that extent


class RowStore:
    """Records of one size. `shard_rows` and `shard_blocks` are where each shard begins."""

    def __init__(self, store: Store, disk: Disk) -> None:
        self.row_bytes = store.record_bytes
        self.rows_per_extent, self.blocks_per_extent = row_geometry(store.record_bytes)
        self.shard_rows = offsets_of(np.array([shard.records for shard in store.shards], np.int64))
        self.shard_blocks = np.array([disk.first_block[shard.name] for shard in store.shards], np.int64)
        self.blocks = _blocks_of(store, disk)
        self.geometry = self.shard_rows, self.shard_blocks, self.row_bytes, self.rows_per_extent, self.blocks_per_extent

    def __len__(self) -> int:
        return int(self.shard_rows[-1])

    def first_records(self, blocks: int) -> Array:
        """Estimates the rows at which each of the first few blocks begins, and the last of them ends."""
        return np.minimum(np.arange(blocks + 1) * self.rows_per_extent // self.blocks_per_extent, len(self) - 1)

    def blocks_for(self, rows: int) -> int:
        """Estimates how many blocks the first so many rows take."""
        return -(-rows // self.rows_per_extent) * self.blocks_per_extent

    def locate(self, rows: Array) -> Placement:
        shards = self.shard_rows.searchsorted(rows, "right") - 1
        extents, places = np.divmod(rows - self.shard_rows[shards], self.rows_per_extent)
        starts = self.shard_blocks[shards] + extents * self.blocks_per_extent
        span = self.blocks_per_extent
        blocks = sorted_distinct(starts if span == 1 else (starts[:, None] + np.arange(span)).reshape(-1))
        return Placement(blocks.tolist(), blocks.searchsorted(starts), places, self.rows_per_extent)

    def fetch(self, placement: Placement, source: BlockSource) -> Array:
        blocks = source.read(placement.blocks)
        return unpack_rows(blocks, self.row_bytes, placement.firsts // self.blocks_per_extent, placement.places)

    def read(self, rows: Array, tiers: Tiers) -> Array:
        placement = self.locate(rows)
        if self.blocks_per_extent > 1 or len(placement.blocks) <= FLIGHT_BLOCKS:
            return self.fetch(placement, tiers)
        found, by_block = np.empty((len(rows), self.row_bytes), np.uint8), placement.firsts.argsort()
        starts = offsets_of(counts := np.bincount(placement.firsts))

        def take(blocks: Array, slots: Array, places: Array) -> None:
            own = by_block[ranges(starts[places], counts[places])]
            found[own] = unpack_rows(blocks, self.row_bytes, slots.repeat(counts[places]), placement.places[own])

        tiers.visit_in_parts(placement.blocks, take)
        return found


class RecordStore:
    """Records of varying size. `record_offsets` counts those that begin before each block."""

    def __init__(self, store: Store, disk: Disk) -> None:
        self.blocks = _blocks_of(store, disk)
        self.record_offsets = offsets_of(np.concatenate([disk.record_starts[shard.name] for shard in store.shards]))

    def __len__(self) -> int:
        return int(self.record_offsets[-1])

    def first_records(self, blocks: int) -> Array:
        return self.record_offsets[: blocks + 1]

    def first_block(self, record: int) -> int:
        return self.blocks.start + int(self.record_offsets.searchsorted(record, "right")) - 1

    def opening(self, record: int, tiers: Tiers) -> tuple[int, Array]:
        """Returns a record's address in bytes, and as much of it as its first block holds."""
        (block,) = tiers.read([number := self.first_block(record)])
        first, stop = self.record_offsets[number - self.blocks.start :][:2].tolist()
        ends = block.view("<u4")
        start = int(ends[record - first - 1]) if record > first else END_BYTES * (stop - first)
        return number * BLOCK_BYTES + start, block[start : ends[record - first]]

    def locate(self, records: Array) -> Placement:
        starts = self.record_offsets.searchsorted(records, "right") - 1
        spans = self.record_offsets.searchsorted(records + 1, "right") - 1 - starts
        blocks = sorted_distinct(starts if spans.max(initial=0) <= 1 else ranges(starts, np.maximum(spans, 1)))
        numbers, firsts = (blocks + self.blocks.start).tolist(), self.record_offsets[starts]
        return Placement(
            numbers, blocks.searchsorted(starts), records - firsts, self.record_offsets[starts + 1] - firsts
        )

    def fetch(self, placement: Placement, tiers: Tiers) -> Ragged:
        return unpack_records(tiers.read(placement.blocks), placement.firsts, placement.places, placement.sizes)

    def read(self, records: Array, tiers: Tiers) -> Ragged:
        return self.fetch(self.locate(records), tiers)


def _blocks_of(store: Store, disk: Disk) -> range:
    first = disk.first_block[store.shards[0].name]
    return range(first, first + sum(shard.blocks for shard in store.shards))
