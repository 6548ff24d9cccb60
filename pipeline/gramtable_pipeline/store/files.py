"""Writing files so that a crash leaves the old content or the new, never part of either."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gramtable_schemas.checksums import file_checksum
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import File


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Holds a lock on a file, or refuses if another process has it.

    The system lets go of the lock when the process ends, however it ends.
    """
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(refusal) from None
        yield


def remove_drafts(folder: Path) -> None:
    """Removes the drafts that a killed process left."""
    for draft in folder.glob(".*.draft"):
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write. Its name is unique, because Spark may run a task twice at once."""
    if path.exists() and not path.is_file():  # the rename would put a file in place of a pipe or a device
        raise FileExistsError(errno.EEXIST, "Not a regular file", str(path))
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, *pieces: Any) -> File:
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(pieces)
    return describe_file(path)


def link_or_copy(source: Path, path: Path) -> None:
    """Hard-links a file that is never changed, or copies it where links don't work."""
    with replacing(path) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


def stamp_of(path: Path) -> tuple[int, int]:
    """Returns a file's size and time, which change when it is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def describe_file(path: Path) -> File:
    with path.open("rb") as file:
        return File(path.name, path.stat().st_size, file_checksum(file.fileno()))
