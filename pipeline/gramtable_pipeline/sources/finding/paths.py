"""The files of a source, which is a file, a folder or a glob, on this machine or in a bucket."""

import glob
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from gramtable.output import progress
from gramtable.output.wording import printable
from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location, located
from gramtable_schemas.errors import Error

# It is given a path that was found, and the match or folder that it was found in.
LeavesOut = Callable[[Location, Location], bool]


def roots_of(source: str) -> tuple[Location, list[Location]]:
    """Returns the part of a source that has no wildcard, and what the source names or matches."""
    path = located(source)
    if not source:
        raise Error("The input '' does not exist. Give a file, a folder or a glob.")
    if found := _as_named(path):
        return found, [found]
    base = next(folder for folder in (path, *path.parents) if not glob.has_magic(str(folder)))
    matches: list[Location] = []
    if isinstance(base, Path):
        matches += (Path(match).absolute() for match in glob.glob(str(path), recursive=True))  # noqa: PTH207
    elif base != path:
        matches += (match.listed() for match in base.glob(inside(path, base)))
    if not matches:
        raise Error(f"The input '{source}' does not exist. Give a file, a folder or a glob.")
    return base.absolute(), matches


def _as_named(path: Location) -> Location | None:
    if not isinstance(path, BucketPath):
        return path.absolute() if path.exists() else None
    file = None
    with suppress(FileNotFoundError):  # first, because one may be allowed to read an object and not to list it
        if (file := path.pinned()).stat().st_size:
            return file
    return folder if (folder := path.listed()).is_dir() else file


def inside(path: Location, folder: Location) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def files_of(source: str) -> list[Location]:
    return files_in(roots_of(source)[1], lambda path, root: False)


def files_in(roots: list[Location], leaves_out: LeavesOut) -> list[Location]:
    return sorted({file for root in roots for file in _visible_files(root, leaves_out)}, key=lambda file: file.parts)


def _visible_files(root: Location, leaves_out: LeavesOut) -> Iterator[Location]:
    """Enters each folder once, however many links lead to it."""
    waiting, entered = [root], set[Location]()
    while waiting:
        path = waiting.pop()
        try:
            if leaves_out(path, root):
                continue
            if is_file := path.is_file():
                yield path
            if path.is_dir():  # in a bucket, one name may be both
                if (folder := path.resolve()) not in entered:
                    entered.add(folder)
                    waiting += sorted((inner for inner in path.iterdir() if not _is_hidden(inner)), key=str)[::-1]
            elif not is_file:
                progress.log(f"warning: passed over {printable(str(path))}: it is a broken link or a pipe")
        except OSError as error:
            raise Error(f"Can't read {error.filename or path}: {error.strerror}.") from error


def _is_hidden(path: Location) -> bool:
    """Tells whether to pass over a name: a dot file, or the lost+found of a disk, which only root can list."""
    return path.name.startswith(".") or path.name == "lost+found"
