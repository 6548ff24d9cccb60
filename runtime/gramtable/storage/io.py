"""Reads a batch in the background: with io_uring where it is allowed, and with threads elsewhere."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np

from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES

Reads = Sequence[Sequence[int]] | Array  # rows of: descriptor, offset in the file, offset in the buffer, length
_Job = tuple[Callable[[], None], threading.Lock]

_THREADS = 16


class Closed(Exception):
    """An engine or its threads have been closed."""


class Buffer(NamedTuple):
    """Memory for some blocks, aligned for direct I/O."""

    blocks: Array
    data: memoryview
    address: int
    views: list[memoryview]  # of each block

    @classmethod
    def allocate(cls, blocks: int) -> "Buffer":
        padded = np.empty((blocks + 1) * BLOCK_BYTES, np.uint8)
        aligned = padded[-padded.ctypes.data % BLOCK_BYTES :][: blocks * BLOCK_BYTES]
        rows = aligned.reshape(blocks, BLOCK_BYTES)
        return cls(rows, aligned.data, aligned.ctypes.data, [row.data for row in rows])


class Engine(Protocol):
    """Reads without reporting errors or lengths. Checksums show what has arrived, and the caller reads the rest."""

    name: str

    def submit(self, reads: Reads, buffer: Buffer) -> Any:
        """Returns a ticket for `wait`. It holds the buffer while the reads last, so a caller may just drop both."""

    def wait(self, ticket: Any) -> None: ...

    def close(self) -> None:
        """Waits for all reads."""

    def abandon(self) -> None:
        """Lets go, in a forked child, of what belongs to the parent."""


class Workers:
    """Runs jobs on threads.

    `ThreadPoolExecutor` refuses work once the main thread has returned, while others may still serve. And Ctrl-C in
    `concurrent.futures.wait` can leave a future locked for good.
    """

    def __init__(self, most: int, name: str) -> None:
        self._most, self._name, self._lock = most, name, threading.Lock()
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._stop = weakref.finalize(self, self._jobs.put, None)

    def submit(self, function: Callable[[], None]) -> threading.Lock:
        """Returns a lock that is held until the job is done. The job's errors are dropped."""
        busy = threading.Lock()
        busy.acquire()
        with self._lock:
            if not self._stop.alive:
                raise Closed
            if len(self._threads) < self._most:
                self._threads.append(self._start_thread())
            self._jobs.put((function, busy))
        return busy

    def _start_thread(self) -> threading.Thread:
        thread = threading.Thread(target=_work, args=[self._jobs], name=self._name, daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # Ctrl-C inside `start` can come out as "release unlocked lock"
            raise error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error from None
        return thread

    def close(self) -> None:
        """Waits for all jobs."""
        with self._lock:
            self._stop.detach()
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    for function, busy in iter(jobs.get, None):
        with suppress(Exception):
            function()
        busy.release()
        del function  # an idle thread must not keep a table alive
    jobs.put(None)  # for the next thread


class Threads:
    name = "threads"

    def __init__(self) -> None:
        self._pool = Workers(_THREADS, "gramtable-read")

    def submit(self, reads: Reads, buffer: Buffer) -> list[threading.Lock]:
        shares = range(min(len(reads), _THREADS))
        return [self._pool.submit(partial(_read_all, reads[share::_THREADS], buffer)) for share in shares]

    def wait(self, ticket: list[threading.Lock]) -> None:
        for busy in ticket:
            with busy:
                pass

    def close(self) -> None:
        self._pool.close()

    def abandon(self) -> None:
        """Does nothing: a child has none of its parent's threads."""


def _read_all(reads: Reads, buffer: Buffer) -> None:
    for descriptor, offset, start, length in reads:
        with suppress(OSError):
            os.preadv(descriptor, [buffer.data[start : start + length]], offset)
