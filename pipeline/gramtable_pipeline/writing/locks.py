"""Keeps a second build out of a folder. The lock of a build that was killed blocks nothing for good."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gramtable.output import progress
from gramtable.storage.bucket_path import BucketPath, Version
from gramtable.storage.locations import Location
from gramtable_schemas.errors import BucketError, Error

RENEW_SECONDS, EXPIRY_SECONDS = 4.0, 30.0
_RELEASED = b""  # which is also what an absent object reads as


def locked(path: Location, refusal: str) -> AbstractContextManager[Callable[[], bool]]:
    """Holds a lock on a file, or refuses if another process has it. Yields a test of whether it is still held."""
    return _leased(path, refusal) if isinstance(path, BucketPath) else _flocked(path, refusal)


@contextmanager
def _flocked(path: Path, refusal: str) -> Iterator[Callable[[], bool]]:
    """The system lets go of this lock when the process ends, however it ends."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(refusal) from None
        yield lambda: True


@contextmanager
def _leased(path: BucketPath, refusal: str) -> Iterator[Callable[[], bool]]:
    """A bucket has no locks, so the holder keeps rewriting an object. One that stands still is taken over."""
    holder, ended = uuid.uuid4().hex.encode(), threading.Event()

    def own_version() -> Version | None:
        data, version = path.read_if_there()
        return version if data.startswith(holder) else None

    def keep_renewing() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(BucketError):  # if the store stays away, the build's own requests say so
                if version := own_version():
                    path.write_if(version, holder + uuid.uuid4().hex.encode())

    if not path.write_if(_once_free(path, refusal), holder):
        raise Error(refusal)
    (renewer := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        if path.write_if(None, holder + b"again"):
            raise Error(f"The store of {path.bucket} ignores conditional writes, so no build can be kept safe in it.")
        yield lambda: own_version() is not None
    finally:
        ended.set()
        renewer.join()
        with suppress(BucketError):
            if version := own_version():
                path.write_if(version, _RELEASED)


def _once_free(path: BucketPath, refusal: str) -> Version | None:
    """Watches a lease until it is released or has stood still for long enough. No two machines' clocks are compared."""
    (data, version), started = path.read_if_there(), time.monotonic()
    if (first := data) != _RELEASED:
        progress.log(
            f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether the build that holds {path.parent} still runs."
        )
    while data != _RELEASED and time.monotonic() - started < EXPIRY_SECONDS:
        time.sleep(RENEW_SECONDS / 8)
        data, version = path.read_if_there()
        if data not in (first, _RELEASED):
            raise Error(refusal)
    return version
