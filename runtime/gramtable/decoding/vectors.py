"""Finds and reads the vectors of a step's phrases."""

from typing import NamedTuple

import numpy as np

from gramtable.decoding.compiling import Bytes, Ints, Ints2D, Words, kernel
from gramtable.decoding.step import Step
from gramtable.storage.stores import RowStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES


class Rows(NamedTuple):
    """Where some rows of vectors are."""

    addresses: Array  # in bytes from the table's first block, or -1
    blocks: list[int]


def longest_slots(step: Step) -> Array:
    """Finds, for each context, the row of the longest match that has a vector, or -1."""
    return _slots_of(step, step.ids_by_length)


def all_slots(step: Step) -> Array:
    """Finds the row of each of `ids_by_length`, or -1."""
    return _slots_of(step, step.ids_by_length.reshape(-1, 1)).reshape(step.ids_by_length.shape)


def _slots_of(step: Step, ids: Array) -> Array:
    slot_map, view = step.reader.slot_map, step.memory.view.slots
    slots = _last_slots(ids, slot_map.sorted_ids, slot_map.sorted_slots, slot_map.rows)
    return view(slots) if view else slots


def locate_rows(store: RowStore, slots: Array) -> Rows:
    geometry = store.shard_rows, store.shard_blocks, store.row_bytes, store.rows_per_extent, store.blocks_per_extent
    addresses, blocks = _locate(slots, *geometry)
    return Rows(addresses, sorted(set(blocks.tolist())))


def read_rows(step: Step, store: RowStore, rows: Rows) -> Array:
    """Returns the rows' bytes, with zeros for -1."""
    data = step.read(rows.blocks).reshape(-1)
    return _copy_rows(data, np.array(rows.blocks, np.int64), rows.addresses, store.row_bytes)


@kernel
def _last_slots(ids: Ints2D, listed_ids: Words, listed_slots: Words, rows: int) -> Array:
    """Does what `SlotMap.slots` does, for the last ID in each row that has a slot."""
    slots = np.full(len(ids), -1)
    for position in range(len(ids)):
        for phrase in ids[position, ::-1]:
            if phrase < 0:
                continue
            below = np.searchsorted(listed_ids, np.uint32(phrase))
            is_listed = below < len(listed_ids) and listed_ids[below] == phrase
            slot = listed_slots[below] if is_listed else len(listed_ids) + phrase - below
            if slot < rows:
                slots[position] = slot
                break
    return slots


@kernel
def _locate(
    slots: Ints, shard_rows: Ints, shard_blocks: Ints, row_bytes: int, rows_per_extent: int, blocks_per_extent: int
) -> tuple[Array, Array]:
    """Finds each row's address, and the blocks of its extent."""
    addresses, blocks, count = np.full(len(slots), -1), np.empty(len(slots) * blocks_per_extent, np.int64), 0
    for position, slot in enumerate(slots):
        if 0 <= slot < shard_rows[-1]:
            shard = np.searchsorted(shard_rows, slot + 1) - 1
            extent, place = divmod(slot - shard_rows[shard], rows_per_extent)
            first = shard_blocks[shard] + extent * blocks_per_extent
            addresses[position] = first * BLOCK_BYTES + place * row_bytes
            for block in range(first, first + blocks_per_extent):
                blocks[count] = block
                count += 1
    return addresses, blocks[:count]


@kernel
def _copy_rows(data: Bytes, numbers: Ints, addresses: Ints, row_bytes: int) -> Array:
    """Copies rows out of `data`, which holds the blocks with these ascending `numbers`."""
    rows = np.zeros((len(addresses), row_bytes), np.uint8)
    for position, address in enumerate(addresses):
        if address >= 0:
            start = np.searchsorted(numbers, address // BLOCK_BYTES) * BLOCK_BYTES + address % BLOCK_BYTES
            source, row = data[start : start + row_bytes], rows[position]
            for byte in range(len(source)):
                row[byte] = source[byte]
    return rows
