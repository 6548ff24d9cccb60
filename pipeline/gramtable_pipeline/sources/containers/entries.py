"""The regular files in a tar or a zip, in the order in which they are stored."""

import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

from gramtable_pipeline.sources.containers.content import Content, explaining_damage
from gramtable_pipeline.sources.containers.pieces import PIECE_BYTES, as_file, pieces_of
from gramtable_schemas.errors import Error

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
_LONGEST_EXTENSION = 1 << 20
_PAX_FIELD = re.compile(r"^\d+ (path|size)=(.*)$", re.MULTILINE)
_FILE_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_TYPES_WITHOUT_DATA = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE)

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError)
_PACKAGE_MARKS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile expands the others with no bound on memory
_ENCRYPTED = 1


class Entry(NamedTuple):
    """A regular file in an archive. Its stream is good until the next entry is asked for."""

    name: str
    size: int
    stream: IO[bytes]


def is_tar(head: bytes) -> bool:
    return head[257:265] in (tarfile.POSIX_MAGIC, tarfile.GNU_MAGIC) or _header(head[:_BLOCK]) is not None


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_package(content: Content) -> bool:
    """Tells whether a zip is a program or a document of some application, and no archive."""
    with explaining_damage(content.name, "zip", _ZIP_ERRORS):
        return not _PACKAGE_MARKS.isdisjoint(zipfile.ZipFile(content.stream).namelist())


def entries_of(content: Content) -> Iterator[Entry]:
    for entry in (_tar_entries if is_tar(content.head) else _zip_entries)(content.stream, content.name):
        yield entry._replace(name=posixpath.normpath(entry.name).lstrip("/"))


def _zip_entries(stream: IO[bytes], name: str) -> Iterator[Entry]:
    with explaining_damage(name, "zip", _ZIP_ERRORS), zipfile.ZipFile(stream) as archive:
        for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
            if not info.filename or info.is_dir() or stat.S_ISLNK(info.external_attr >> 16):
                continue
            if info.flag_bits & _ENCRYPTED or info.compress_type not in _METHODS:
                raise Error(
                    f"{name} has {info.filename} encrypted, or compressed other than by deflate. Unpack it first."
                )
            with archive.open(info) as member:
                yield Entry(info.filename, info.file_size, as_file(_unzipped(member, name)))


def _unzipped(member: IO[bytes], name: str) -> Iterator[bytes]:
    with explaining_damage(name, "zip", _ZIP_ERRORS):
        yield from pieces_of(member)


def _tar_entries(stream: IO[bytes], name: str) -> Iterator[Entry]:
    """Reads to the very end: a compressed file's checksum is there, and perhaps another tar.

    `tarfile` decodes each header. Its own walk would take a cut or damaged header for the archive's end, keep every
    header in memory, and read an extended one of any size.
    """
    extended: dict[str, str] = {}
    ended = False
    while block := stream.read(_BLOCK):
        if ended := block == _END[: len(block)]:
            continue
        if len(block) < _BLOCK:
            break
        header = _header(block)
        if header is None or not re.fullmatch(r"[0-9]{1,20}", written_size := extended.get("size", str(header.size))):
            raise Error(f"{name} is damaged: a member's header is not valid tar. Get a new copy.")
        size = 0 if header.type in _TYPES_WITHOUT_DATA else int(written_size)
        data = _next_bytes(stream, size, name)
        if header.type == tarfile.GNUTYPE_LONGNAME:
            extended["path"] = _extension(data).rstrip("\0")
        elif header.type == tarfile.XHDTYPE:
            extended |= _PAX_FIELD.findall(_extension(data))
        else:
            if header.type in _FILE_TYPES:
                yield Entry(extended.get("path", header.name), size, as_file(data))
            extended = {}
        for _ in chain(data, _next_bytes(stream, -size % _BLOCK, name)):
            pass
    if not ended:
        raise _cut_short(name)


def _header(block: bytes) -> tarfile.TarInfo | None:
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        return None


def _extension(data: Iterator[bytes]) -> str:
    return as_file(data).read(_LONGEST_EXTENSION).decode(errors="replace")


def _cut_short(name: str) -> Error:
    return Error(f"{name} is cut short: its tar archive does not end. Download or copy it again.")


def _next_bytes(stream: IO[bytes], size: int, name: str) -> Iterator[bytes]:
    """Yields the next `size` bytes in pieces, and refuses an archive that ends sooner."""
    for start in range(0, size, PIECE_BYTES):
        wanted = min(PIECE_BYTES, size - start)
        if len(piece := stream.read(wanted)) < wanted:
            raise _cut_short(name)
        yield piece
