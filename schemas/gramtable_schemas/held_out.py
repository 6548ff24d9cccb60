"""The held-out file: a zstd frame of int32 tokens, with a boundary after each document and at each gap."""

import numpy as np
import zstandard

from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

HOW_TO_HOLD_OUT = (
    "A build holds out one document in 20, or as many as ingest.held_out says, but none that repeats the others."
)


def encode_held_out(stream: Array) -> bytes:
    return zstandard.compress(stream.astype("<i4").tobytes())


def decode_held_out(data: bytes) -> list[Array]:
    return passages(np.frombuffer(zstandard.decompress(data), "<i4"))


def passages(stream: Array) -> list[Array]:
    """Returns the runs of tokens between a stream's boundaries."""
    pieces = np.split(stream.astype(np.int64), np.flatnonzero(stream == BOUNDARY) + 1)
    return [piece[:-1] for piece in pieces if len(piece) > 1]
