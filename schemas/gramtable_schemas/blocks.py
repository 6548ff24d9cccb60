"""Records in 4,096-byte blocks. One that fits a block never straddles two; a larger one starts on a boundary."""

from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges
from gramtable_schemas.checksums import block_checksums

BLOCK_BYTES = 4096
END_BYTES = 4  # of each offset at the head of an extent of records


class Packed(NamedTuple):
    """A shard's blocks. `starts` counts the records that start in each, and is empty for fixed rows."""

    blocks: Array
    starts: Array
    records: int


class BlockMap(NamedTuple):
    """What follows the blocks in a shard's file."""

    checksums: Array
    starts: Array


def map_of(packed: Packed) -> BlockMap:
    checksums = np.array(block_checksums(packed.blocks), "<u4")
    return BlockMap(checksums, packed.starts.astype("<u2"))


def encode_map(pieces: list[BlockMap]) -> bytes:
    return b"".join(array.tobytes() for arrays in zip(*pieces, strict=True) for array in arrays)


def decode_map(data: bytes, blocks: int) -> BlockMap:
    return BlockMap(np.frombuffer(data, "<u4", blocks), np.frombuffer(data[4 * blocks :], "<u2"))


def row_geometry(row_bytes: int) -> tuple[int, int]:
    """Counts the rows and blocks in an extent, the unit that is read. At least one of the two is 1."""
    return max(1, BLOCK_BYTES // row_bytes), -(-row_bytes // BLOCK_BYTES)


def pack_rows(rows: Array) -> Packed:
    count, row_bytes = rows.shape
    per_extent, span = row_geometry(row_bytes)
    extents = np.zeros((-(-count // per_extent), span * BLOCK_BYTES), np.uint8)
    _row_view(extents, row_bytes)[np.divmod(np.arange(count), per_extent)] = rows
    return Packed(extents.reshape(-1, BLOCK_BYTES), np.empty(0, np.int64), count)


def unpack_rows(blocks: Array, row_bytes: int, extents: Array, places: Array) -> Array:
    """Takes row `places[i]` of extent `extents[i]`, where `blocks` holds whole extents."""
    _, span = row_geometry(row_bytes)
    rows: Array = _row_view(blocks.reshape(-1, span * BLOCK_BYTES), row_bytes)[extents, places]
    return rows


def _row_view(extents: Array, row_bytes: int) -> Array:
    per_extent, _ = row_geometry(row_bytes)
    return extents[:, : per_extent * row_bytes].reshape(len(extents), per_extent, row_bytes)


def pack_records(records: Ragged) -> Packed:
    """Packs records into extents, each with its records' end offsets and then the records."""
    used = offsets_of(records.lengths + END_BYTES)
    count, first = len(used) - 1, 0
    extents, starts = [], []
    while first < count:
        stop = max(first + 1, int(used.searchsorted(used[first] + BLOCK_BYTES, "right")) - 1)
        values, offsets = records.between(first, stop)
        extent = (offsets[1:] + END_BYTES * (stop - first)).astype("<u4").tobytes() + values.tobytes()
        span = -(-len(extent) // BLOCK_BYTES)
        extents.append(extent.ljust(span * BLOCK_BYTES, b"\0"))
        starts += [stop - first] + [0] * (span - 1)
        first = stop
    blocks = np.frombuffer(b"".join(extents), np.uint8).reshape(-1, BLOCK_BYTES)
    return Packed(blocks, np.array(starts, np.int64), count)


def unpack_records(blocks: Array, first_blocks: Array, places: Array, sizes: Array | int) -> Ragged:
    """Takes record `places[i]` of the `sizes[i]` in the extent that begins at `blocks[first_blocks[i]]`."""
    ends = blocks.view("<u4")
    starts = np.where(places > 0, ends[first_blocks, places - 1], sizes * END_BYTES)
    lengths = ends[first_blocks, places] - starts
    if len(lengths) == 1:  # it may be megabytes
        return Ragged(blocks[first_blocks[0] :].reshape(-1)[starts[0] :][: lengths[0]].copy(), offsets_of(lengths))
    return Ragged(blocks.reshape(-1)[ranges(first_blocks * BLOCK_BYTES + starts, lengths)], offsets_of(lengths))
