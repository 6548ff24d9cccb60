"""The layout of LMDB 0.9's pages on a 64-bit machine, and a directory of them.

LMDB has no call that tells which page holds a key, and a step must know that to have the page read ahead.
"""

import os
import struct
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array

BYTES_PER_LEAF = 40

# A page has its flags, the end of its pointers, and then 2-byte pointers to its nodes, in the order of their keys.
FLAGS_AT, POINTERS_END_AT, POINTERS_AT, LEAF_FLAG = 10, 12, 16, 2
# A node has 6 bytes for a child's page number or a value's size, then the key's size, the key, and any value.
KEY_SIZE_AT, KEY_AT = 6, 8
_META = struct.Struct("<40xI44x6xH32xQ8xQ")  # page size; the main tree's depth and root; the transaction


class MappedFile(NamedTuple):
    descriptor: int
    address: int
    size: int
    first_key: bytes


class Directory(NamedTuple):
    """For each range of keys, the page at which a search starts: its leaf, or else the root of its shard."""

    fences: Array  # the ranges' first keys, end to end
    ranges: Array  # rows of: where the fence ends, the shard, and the page's number
    shards: Array  # rows of: the descriptor, the address and size of the mapping, and the size of a page


def directory_of(files: Iterable[MappedFile], lists_leaves: bool) -> Directory:
    fences, ranges, shards = bytearray(), array("q"), list[tuple[int, ...]]()
    for descriptor, address, size, first_key in files:
        first = _META.unpack(os.pread(descriptor, _META.size, 0))
        second = _META.unpack(os.pread(descriptor, _META.size, first[0]))
        page_bytes, depth, root, _ = max(first, second, key=lambda meta: meta[-1])
        for fence, number in _descendants(descriptor, page_bytes, first_key, root, (depth - 1) * lists_leaves):
            fences += fence
            ranges.extend((len(fences), len(shards), number))
        shards.append((descriptor, address, size, page_bytes))
    return Directory(np.array(fences), np.array(ranges).reshape(-1, 3), np.array(shards).reshape(-1, 4))


def _descendants(descriptor: int, page_bytes: int, fence: bytes, number: int, down: int) -> Iterator[tuple[bytes, int]]:
    """Yields the first key and the number of each page that is so many levels `down` from this one."""
    if not down:
        yield fence, number
        return
    page = os.pread(descriptor, page_bytes, number * page_bytes)
    for place, node in enumerate(memoryview(page)[POINTERS_AT : _field(page, POINTERS_END_AT, 2)].cast("H")):
        key = page[node + KEY_AT : node + KEY_AT + _field(page, node + KEY_SIZE_AT, 2)]
        yield from _descendants(descriptor, page_bytes, key if place else fence, _field(page, node, 6), down - 1)


def _field(page: bytes, start: int, size: int) -> int:
    return int.from_bytes(page[start : start + size], "little")
