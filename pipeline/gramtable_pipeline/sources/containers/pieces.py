"""Converts between files and iterators of bytes."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from gramtable_pipeline.sources.limits import SEEKABLE_BYTES
from gramtable_schemas.errors import Error

PIECE_BYTES = 1 << 16


def pieces_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, PIECE_BYTES), b"")


def as_file(pieces: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Pieces(pieces), PIECE_BYTES)


def seekable(stream: IO[bytes], name: str, what: str) -> IO[bytes]:
    """Makes a stream seekable, for a format that is read from its end. It holds the stream in memory if it must."""
    if stream.seekable():
        return stream
    if len(data := stream.read(SEEKABLE_BYTES + 1)) > SEEKABLE_BYTES:
        raise Error(
            f"{name} is past the limit of {SEEKABLE_BYTES >> 20} MiB for {what} inside a compressed file or an "
            "archive. Unpack it first."
        )
    return io.BytesIO(data)


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest, self._given = pieces, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._given

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._pieces), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._given += size
        return size
