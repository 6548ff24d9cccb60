"""Reads and checks the blocks of all of a generation's shards, in batches and under one numbering."""

import fcntl
import os
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gramtable.storage.forks import watch_forks
from gramtable.storage.generation import Generation
from gramtable.storage.io import Buffer, Closed, Engine, Reads, Threads
from gramtable.storage.ring import Ring
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES, BlockMap, decode_map
from gramtable_schemas.checksums import block_checksums, checksum
from gramtable_schemas.errors import Error, damaged
from gramtable_schemas.manifest import BlockShard

FLIGHT_BLOCKS = 128  # in one submission
DEPTH = 2 * FLIGHT_BLOCKS  # a long read checks one flight while the next is under way
_SPARE_BUFFERS = 3
_MANY_BLOCKS = 48
BUFFER_BYTES = _SPARE_BUFFERS * FLIGHT_BLOCKS * BLOCK_BYTES


class Flight(NamedTuple):
    """One submission of reads."""

    numbers: Sequence[int]
    buffer: Buffer
    ticket: Any


class Disk:
    def __init__(self, generation: Generation, poll: bool = False, only: str | None = None) -> None:
        """Takes the files of every store, or of `only` one, for its own use: it changes how they are read."""
        self._generation, self._poll, stores = generation, poll, generation.manifest.stores
        self._shards = [shard for name, store in stores.items() if only in (None, name) for shard in store.shards]
        self._descriptors = [generation.descriptor(shard) for shard in self._shards]
        self._bases = list(accumulate((shard.blocks for shard in self._shards), initial=0))
        self._shard_arrays = np.array(self._bases), np.array(self._descriptors)
        maps = [self._read_map(shard) for shard in self._shards]
        self._checksums = np.concatenate([block_map.checksums for block_map in maps]).data
        self.first_block = {shard.name: base for shard, base in zip(self._shards, self._bases, strict=False)}
        self.record_starts = {shard.name: block_map.starts for shard, block_map in zip(self._shards, maps, strict=True)}
        self.is_direct = all([_bypass_page_cache(descriptor) for descriptor in self._descriptors])  # noqa: C419
        self._start_engine()
        watch_forks(self)

    def _read_map(self, shard: BlockShard) -> BlockMap:
        start = shard.blocks * BLOCK_BYTES
        data = os.pread(self._generation.descriptor(shard), shard.size - start, start)
        if checksum(data) != shard.map_checksum:
            raise damaged(self._generation.path(shard), "the checksum of its block map does not match")
        return decode_map(data, shard.blocks)

    def _start_engine(self) -> None:
        self._engine: Engine
        try:
            self._engine = Ring(self._poll)
        except OSError:
            self._engine = Threads()
        self._stop_engine = weakref.finalize(self, self._engine.close)
        self._spare: list[Buffer] = []
        self._scrap = Buffer.allocate(1)

    def after_fork(self) -> None:
        if self._stop_engine.detach():
            self._engine.abandon()
            self._start_engine()

    def close(self) -> None:
        self._stop_engine()

    @property
    def engine_name(self) -> str:
        return self._engine.name

    def start(self, numbers: Sequence[int]) -> Flight:
        """Starts reading at most `FLIGHT_BLOCKS` blocks. Neighbours in a file become one read."""
        reads = self._few_reads(numbers) if len(numbers) < _MANY_BLOCKS else self._many_reads(np.array(numbers))
        try:
            buffer = self._spare.pop()
        except IndexError:
            buffer = Buffer.allocate(FLIGHT_BLOCKS)
        return Flight(numbers, buffer, self._submit(reads, buffer))

    def _few_reads(self, numbers: Sequence[int]) -> Reads:
        reads: list[list[int]] = []
        following = shard_end = -1
        for place, number in enumerate(numbers):
            if number == following != shard_end:
                reads[-1][3] += BLOCK_BYTES
            else:
                shard = bisect_right(self._bases, number) - 1
                offset, shard_end = (number - self._bases[shard]) * BLOCK_BYTES, self._bases[shard + 1]
                reads.append([self._descriptors[shard], offset, place * BLOCK_BYTES, BLOCK_BYTES])
            following = number + 1
        return reads

    def _many_reads(self, numbers: Array) -> Reads:
        """Does the same in NumPy, whose calls would cost a decoding step more than its few blocks do."""
        bases, descriptors = self._shard_arrays
        shards, is_edge = bases.searchsorted(numbers, "right") - 1, np.ones(len(numbers) + 1, bool)
        blocks = numbers - bases[shards]
        is_edge[1:-1] = (numbers[1:] != numbers[:-1] + 1) | (blocks[1:] == 0)
        firsts = (edges := is_edge.nonzero()[0])[:-1]
        reads: Array = np.array([descriptors[shards[firsts]], blocks[firsts], firsts, edges[1:] - firsts])
        reads[1:] *= BLOCK_BYTES
        return reads.T

    def _submit(self, reads: Reads, buffer: Buffer) -> Any:
        try:
            return self._engine.submit(reads, buffer)
        except Closed as error:
            raise Error(f"The table {self._generation.folder.parent} was closed while it was being read.") from error

    def touch(self, places: Sequence[Sequence[int]]) -> None:
        """Starts bringing the pages at these descriptors and offsets into the system's cache."""
        for first in range(0, len(places), DEPTH):
            self._submit([(*place, 0, 1) for place in places[first : first + DEPTH]], self._scrap)

    def wait(self, flight: Flight) -> None:
        self._engine.wait(flight.ticket)

    def failed(self, flight: Flight) -> list[int]:
        """Lists the places of the blocks that have not arrived whole."""
        expected = list(map(self._checksums.__getitem__, flight.numbers))
        found = block_checksums(flight.buffer.views[: len(expected)])
        return [] if found == expected else [place for place, own in enumerate(found) if own != expected[place]]

    def release(self, flight: Flight) -> None:
        """Keeps a landed flight's buffer for the next."""
        if len(self._spare) < _SPARE_BUFFERS:
            self._spare.append(flight.buffer)

    def read(self, numbers: Sequence[int]) -> Iterator[Flight]:
        """Yields these blocks in order, all whole. A flight's buffer is valid until the next is asked for."""
        flights: deque[Flight] = deque()
        firsts = iter(range(0, len(numbers), FLIGHT_BLOCKS))
        while True:
            while len(flights) * FLIGHT_BLOCKS < DEPTH and (first := next(firsts, None)) is not None:
                flights.append(self.start(numbers[first : first + FLIGHT_BLOCKS]))
            if not flights:
                return
            self.wait(flights[0])
            for place in self.failed(flights[0]):
                self._read_again(flights[0], place)
            yield flights[0]
            self.release(flights.popleft())

    def _read_again(self, flight: Flight, place: int) -> None:
        """Repeats a short, cancelled or failed read. This time an error is seen, and by whoever needs the block."""
        number = flight.numbers[place]
        shard = bisect_right(self._bases, number) - 1
        path, block = self._generation.path(self._shards[shard]), number - self._bases[shard]
        whole = rest = flight.buffer.data[place * BLOCK_BYTES : (place + 1) * BLOCK_BYTES]
        end = (block + 1) * BLOCK_BYTES
        try:
            if os.fstat(self._descriptors[shard]).st_size < end:
                raise damaged(path, f"it ends before block {block} does")
            while rest and (size := os.preadv(self._descriptors[shard], [rest], end - len(rest))):
                rest = rest[size:]
        except OSError as error:
            raise Error(f"Can't read block {block} of {path}: {error.strerror}.") from error
        if block_checksums([whole]) != [self._checksums[number]]:
            raise damaged(path, f"the checksum of block {block} does not match")


def _bypass_page_cache(descriptor: int) -> bool:
    """Turns on direct I/O if it works. Some file systems refuse the flag, and some take it and refuse the reads."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    with suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
        os.preadv(descriptor, [Buffer.allocate(1).data], 0)
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    return False
