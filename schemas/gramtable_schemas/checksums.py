"""XXH3 checksums of files, byte strings and blocks."""

import os
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import xxhash

from gramtable_schemas.arrays import Array

_READ_BYTES, _DIGITS = 1 << 20, 16


def checksum(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def sealed(data: Array | bytes) -> bytes:
    """Puts their checksum before some bytes."""
    return b"".join([checksum(data).encode(), data if isinstance(data, bytes) else data.data])


def unsealed(record: Array | bytes) -> Array | None:
    """Returns the bytes that were sealed, or None if they are damaged."""
    data = np.frombuffer(record, np.uint8)
    return data[_DIGITS:] if checksum(data[_DIGITS:]).encode() == data[:_DIGITS].tobytes() else None


def file_checksum(descriptor: int) -> str:
    digest, position = xxhash.xxh3_64(), 0
    while piece := os.pread(descriptor, _READ_BYTES, position):
        digest.update(piece)
        position += len(piece)
    return digest.hexdigest()


def stream_checksum(stream: IO[bytes]) -> str:
    digest = xxhash.xxh3_64()
    while piece := stream.read(_READ_BYTES):
        digest.update(piece)
    return digest.hexdigest()


def block_checksums(blocks: Iterable[Any]) -> list[int]:
    return [digest & 0xFFFFFFFF for digest in map(xxhash.xxh3_64_intdigest, blocks)]
