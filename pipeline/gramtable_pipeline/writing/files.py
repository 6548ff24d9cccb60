"""Files in a folder or in a bucket. A crash during a write leaves the old content or the new, never part of either."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location
from gramtable_schemas.checksums import stream_checksum
from gramtable_schemas.manifest import File


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def listed(folder: Location) -> Location:
    """Prepares a folder for many questions. In a bucket, one listing then answers them all, as of now."""
    return folder.listed() if isinstance(folder, BucketPath) else folder


def pinned(file: Location) -> Location:
    """Makes all reads of an object give its present version, or fail."""
    return file.pinned() if isinstance(file, BucketPath) else file


def files_under(path: Location) -> list[Location]:
    """Lists a folder's files, or a file itself."""
    if (folder := listed(path)).is_dir():
        return [file for inner in folder.iterdir() for file in files_under(inner)]
    return [path] if path.exists() else []


def remove(*paths: Location) -> None:
    """Removes files and whole folders, if they are there. Those in a bucket must all be in the same one."""
    remote = (file for path in paths if isinstance(path, BucketPath) for file in files_under(path))
    if objects := [file for file in remote if isinstance(file, BucketPath)]:
        objects[0].delete(objects)
    for path in paths:
        if isinstance(path, Path):
            (shutil.rmtree if path.is_dir() and not path.is_symlink() else partial(Path.unlink, missing_ok=True))(path)


def remove_drafts(folder: Location) -> None:
    """Removes the drafts that a killed process left."""
    remove(*folder.glob(".*.draft"))


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yields a local draft to write. Its name is unique, because Spark may run a task twice at once."""
    if isinstance(path, BucketPath):
        with tempfile.TemporaryDirectory(prefix="gramtable-") as scratch:
            yield (draft := Path(scratch, path.name))
            path.upload(draft)
        return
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


def write_file(path: Location, *pieces: Any) -> File:
    with replacing(path) as draft:
        with draft.open("wb") as file:
            file.writelines(pieces)
        return describe_draft(draft, path)


def link_or_copy(source: Location, path: Location) -> None:
    """Hard-links a file that is never changed, or copies it where links don't work."""
    if isinstance(source, BucketPath) and isinstance(path, BucketPath) and source.bucket == path.bucket:
        source.copy_to(path)
        return
    with replacing(path) as draft:
        if not (isinstance(source, Path) and _linked(source, draft)):
            with source.open("rb") as original, draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)


def _linked(source: Path, path: Path) -> bool:
    try:
        path.hardlink_to(source)
    except OSError:
        return False
    return True


def stamp_of(path: Location) -> tuple[int, int]:
    """Returns a file's size and time, which change when it is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def describe_file(path: Location) -> File:
    with path.open("rb") as file:
        digest = stream_checksum(file)
        return File(path.name, file.tell(), digest)


def describe_draft(draft: Path, path: Location) -> File:
    """Describes a file by the draft that becomes it, which saves reading it back from a bucket."""
    return replace(describe_file(draft), name=path.name)
