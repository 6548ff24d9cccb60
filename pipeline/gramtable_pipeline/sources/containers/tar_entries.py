"""A tar's files, in one pass.

`tarfile` decodes each header. The walk is our own, because it would take a cut or damaged header for the archive's
end, keep every header in memory, and read an extended one of any size.
"""

import re
import tarfile
from collections.abc import Iterator
from itertools import chain
from typing import IO

from gramtable_pipeline.sources.containers.entry import Entry
from gramtable_pipeline.sources.containers.pieces import PIECE_BYTES, as_file
from gramtable_schemas.errors import Error

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
_LONGEST_EXTENSION = 1 << 20
_PAX_FIELD = re.compile(r"^\d+ (path|size)=(.*)$", re.MULTILINE)
_FILE_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE)
_TYPES_WITHOUT_DATA = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE)


def is_tar(head: bytes) -> bool:
    return head[257:265] in (tarfile.POSIX_MAGIC, tarfile.GNU_MAGIC) or _header(head[:_BLOCK]) is not None


def tar_entries(stream: IO[bytes], name: str) -> Iterator[Entry]:
    """Reads to the very end: a compressed file's checksum is there, and perhaps another tar."""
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
