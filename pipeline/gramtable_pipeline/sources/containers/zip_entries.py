"""A zip's files, in the order in which they are stored."""

import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from gramtable_pipeline.sources.containers.entry import Entry
from gramtable_pipeline.sources.containers.pieces import as_file, pieces_of
from gramtable_schemas.errors import Error

_MAGIC = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_PACKAGE_MARKS = ("[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile expands the others with no bound on memory
_ENCRYPTED = 1


def is_zip(head: bytes) -> bool:
    return _MAGIC.match(head) is not None


def _opened(stream: IO[bytes], name: str) -> zipfile.ZipFile:
    with _damage_named(name):
        return zipfile.ZipFile(stream)


def is_package(stream: IO[bytes], name: str) -> bool:
    """Tells whether a zip is a program or a document of some application, and no archive."""
    return not set(_opened(stream, name).namelist()).isdisjoint(_PACKAGE_MARKS)


def zip_entries(file: IO[bytes], name: str) -> Iterator[Entry]:
    archive = _opened(file, name)
    for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
        if not info.filename or info.is_dir() or _is_link(info):
            continue
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
            raise Error(f"{name} has {info.filename} encrypted, or compressed other than by deflate. Unpack it first.")
        with _damage_named(name):
            stream = archive.open(info)
        with stream:
            yield Entry(info.filename, info.file_size, as_file(_checked(stream, name)))


def _is_link(info: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(info.external_attr >> 16)


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError) as error:
        raise Error(f"{name} is cut short or damaged: it is not a valid zip ({error}). Get a new copy.") from error


def _checked(stream: IO[bytes], name: str) -> Iterator[bytes]:
    with _damage_named(name):
        yield from pieces_of(stream)
