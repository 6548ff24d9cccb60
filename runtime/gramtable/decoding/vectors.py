"""Finds and reads the vectors of a step's phrases."""

from typing import NamedTuple

import numpy as np

from gramtable.decoding.compiling import (
    Bytes2D,
    Floats,
    Gate,
    Ints,
    Ints2D,
    Layout,
    Malformed,
    Words,
    WritableHashes,
    kernel,
)
from gramtable.decoding.gate import trust_in
from gramtable.decoding.matching import match_contexts
from gramtable.decoding.step import Step
from gramtable.storage.stores import RowStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES
from gramtable_schemas.errors import damaged


class Rows(NamedTuple):
    """Where some rows of vectors are."""

    addresses: Array  # in bytes from the table's first block, or -1
    numbers: Array  # of their distinct blocks


def longest_slots(step: Step) -> Array:
    """Finds, for each context, the row of the longest match that has a vector, or -1."""
    return _slots_of(step, step.ids_by_length)


def all_slots(step: Step) -> Array:
    """Finds the row of each of `ids_by_length`, or -1."""
    return _slots_of(step, step.ids_by_length.reshape(-1, 1)).reshape(step.ids_by_length.shape)


def _slots_of(step: Step, ids: Array) -> Array:
    slot_map, view = step.reader.slot_map, step.table.view.slots
    slots = _last_slots(ids, slot_map.sorted_ids, slot_map.sorted_slots, slot_map.rows)
    return view(slots) if view else slots


def locate_rows(store: RowStore, slots: Array) -> Rows:
    return Rows(*_locate(slots, *store.geometry))


def read_rows(step: Step, store: RowStore, rows: Rows) -> Array:
    """Returns the rows' bytes, with zeros for -1."""
    return step.visit(rows.numbers.tolist(), _copy_rows, rows.numbers, rows.addresses, store.row_bytes)


def read_longest_at_once(step: Step, store: RowStore) -> tuple[Array, Array, int]:
    """Reads the `longest_slots` of a table that is pinned whole. Returns their bytes, scales and count."""
    table, reader, slot_map = step.table, step.reader, step.reader.slot_map
    text = step.contexts, table.misses, table.gate, reader.index.layout
    arguments = (*text, slot_map.sorted_ids, slot_map.sorted_slots, reader.pinned_stores[1], *store.geometry)
    _mapped = reader.index.open_shards()
    try:
        rows, scales, count, hits = _read_at_once(*arguments)
    except Malformed as error:
        raise damaged(reader.path, str(error)) from None
    reader.tiers.count_hits("dram", hits)
    return rows, scales, count


@kernel
def weigh_vectors(slots: Ints2D, trust: Floats) -> tuple[Array, Array, int]:
    """Returns each slot's share by its length, each position's trust or 0 if it has no slot, and the slots' count."""
    shares, scales, count = np.zeros((*slots.shape, 1), np.float32), np.zeros((len(slots), 1), np.float32), 0
    for position in range(min(len(slots), len(trust))):
        lengths = 0
        for place in range(slots.shape[1]):
            lengths += (place + 1) * (slots[position, place] >= 0)
        for place in range(slots.shape[1]):
            if slots[position, place] >= 0:
                shares[position, place, 0], scales[position, 0] = (place + 1) / lengths, trust[position]
                count += 1
    return shares, scales, count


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
    """Finds each row's address, and the distinct blocks of the rows' extents."""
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
    return addresses, blocks[:count] if len(slots) == 1 else np.unique(blocks[:count])


@kernel
def _copy_rows(blocks: Bytes2D, slots: Ints, numbers: Ints, addresses: Ints, row_bytes: int) -> Array:
    """Copies rows out of `blocks`, where `slots` are the places of those with these ascending `numbers`."""
    rows = np.zeros((len(addresses), row_bytes), np.uint8)
    for position, address in enumerate(addresses):
        if address < 0:
            continue
        first, start = np.searchsorted(numbers, address // BLOCK_BYTES), address % BLOCK_BYTES
        for copied in range(0, row_bytes, BLOCK_BYTES):  # a row that is longer than a block starts on a boundary
            source, row = blocks[slots[first + copied // BLOCK_BYTES], start:], rows[position, copied:]
            for byte in range(min(len(source), len(row))):
                row[byte] = source[byte]
    return rows


@kernel
def _read_at_once(
    contexts: Ints2D,
    misses: WritableHashes,
    gate: Gate,
    layout: Layout,
    listed_ids: Words,
    listed_slots: Words,
    blocks: Bytes2D,
    shard_rows: Ints,
    shard_blocks: Ints,
    row_bytes: int,
    rows_per_extent: int,
    blocks_per_extent: int,
) -> tuple[Array, Array, int, int]:
    slots = _last_slots(match_contexts(contexts, misses, layout)[0], listed_ids, listed_slots, shard_rows[-1])
    addresses, numbers = _locate(slots, shard_rows, shard_blocks, row_bytes, rows_per_extent, blocks_per_extent)
    places = numbers - shard_blocks[0]
    if len(places) and places[-1] >= len(blocks):
        raise Malformed("its vectors have more rows than their blocks can hold")
    _, scales, count = weigh_vectors(slots.reshape(-1, 1), trust_in(contexts, gate))
    return _copy_rows(blocks, places, numbers, addresses, row_bytes), scales, count, len(numbers)
