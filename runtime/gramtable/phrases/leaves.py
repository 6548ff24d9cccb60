"""Tells which page of the index holds a key, so that the page can be read before LMDB faults on it.

LMDB has no call for that, so its branch pages are read here. A wrong answer would cost time, and no result.
"""

import os
import struct
import time
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator

BYTES_PER_LEAF = 80
_CACHED_SECONDS = 1.0  # for so long, a page that has been asked for is taken to be in the page cache

# LMDB 0.9 on a 64-bit machine.
_META = struct.Struct("<40xI44x6xH32xQ8xQ")  # page size; the main tree's depth and root; the transaction
_HEADER_BYTES, _END_OF_POINTERS = 16, struct.Struct("<12xH")
_NODE = struct.Struct("<IHH")  # a child page's low and high bits, and the size of the key that follows


class Leaves:
    def __init__(self, shards: Iterable[tuple[int, bytes]]) -> None:
        """Takes each shard's descriptor and first key."""
        self._fences: list[bytes] = []
        self._asked, self._asked_since = set[tuple[int, int]](), 0.0
        self._descriptors, self._offsets, self._parents = array("i"), array("q"), array("q")
        for descriptor, first_key in shards:
            for fence, offset, parent in _leaves_of(descriptor, first_key):
                self._fences.append(fence)
                self._descriptors.append(descriptor)
                self._offsets.append(offset)
                self._parents.append(parent)

    def __len__(self) -> int:
        return len(self._fences)

    def pages(self, keys: Iterable[bytes]) -> set[tuple[int, int]]:
        """Finds the descriptor and offset of each page that holds or would hold a key, and of the branch above it."""
        pages = set()
        for key in keys:
            leaf = bisect_right(self._fences, key, 1) - 1
            pages.add((self._descriptors[leaf], self._offsets[leaf]))
            pages.add((self._descriptors[leaf], self._parents[leaf]))
        return pages

    def pages_to_ask_for(self, keys: Iterable[bytes]) -> list[tuple[int, int]]:
        """Lists those `pages` that it has not listed lately."""
        if (now := time.monotonic()) > self._asked_since + _CACHED_SECONDS:
            self._asked, self._asked_since = set(), now
        pages = self.pages(keys) - self._asked
        self._asked |= pages
        return list(pages)


def _leaves_of(descriptor: int, first_key: bytes) -> Iterator[tuple[bytes, int, int]]:
    first = _META.unpack(os.pread(descriptor, _META.size, 0))
    second = _META.unpack(os.pread(descriptor, _META.size, first[0]))
    page_bytes, depth, root, _ = max(first, second, key=lambda meta: meta[-1])

    def walk(fence: bytes, number: int, parent: int, levels: int) -> Iterator[tuple[bytes, int, int]]:
        if levels == 1:
            yield fence, number * page_bytes, parent * page_bytes
            return
        page = os.pread(descriptor, page_bytes, number * page_bytes)
        pointers = memoryview(page)[_HEADER_BYTES : _END_OF_POINTERS.unpack_from(page)[0]].cast("H")
        for place, node in enumerate(pointers):
            low, high, size = _NODE.unpack_from(page, node)
            key = page[node + _NODE.size : node + _NODE.size + size]
            yield from walk(key if place else fence, low | high << 32, number, levels - 1)

    return walk(first_key, root, root, depth)
