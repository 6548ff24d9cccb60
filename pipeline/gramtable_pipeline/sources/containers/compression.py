"""gzip, bz2, xz and zstd, by their magic numbers, with any number of streams in a file.

The libraries' own file objects would lose data silently: zstd's takes a cut file for a whole one, and
those of bz2 and xz stop at a damaged stream header.
"""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import zstandard

from gramtable_schemas.errors import Error

_OUTPUT_BYTES = 1 << 20


class _Codec(NamedTuple):
    magic: re.Pattern[bytes]
    start: Callable[[], Any]
    input_bytes: int  # small where a call's output can't be capped


_CODECS = {
    "gzip": _Codec(re.compile(rb"\x1f\x8b"), lambda: zlib.decompressobj(31), 1 << 14),
    "bz2": _Codec(re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90|.{0,5}\Z)", re.DOTALL), bz2.BZ2Decompressor, 1 << 16),
    "xz": _Codec(re.compile(rb"\xfd7zXZ\0"), lzma.LZMADecompressor, 1 << 16),
    "zstd": _Codec(
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
        lambda: zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(),
        1 << 11,
    ),
}
SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
LEAST_BYTES = 9  # an empty zstd frame; the other formats need more


def compression_of(head: bytes) -> str | None:
    return next((name for name, codec in _CODECS.items() if codec.magic.match(head)), None)


def decompressed(read: Callable[[int], bytes], compression: str, name: str) -> Iterator[bytes]:
    codec, stream, data = _CODECS[compression], None, b""
    while data or (data := read(codec.input_bytes)):
        if stream is None:
            if not (data := data.lstrip(b"\0")):  # padding between streams
                continue
            stream = codec.start()
        try:
            yield from _drain(stream, data)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            raise Error(f"{name} is damaged: it is not valid {compression} ({error}). Get a new copy.") from error
        data, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
    if stream is not None:
        raise Error(f"{name} is cut short: its {compression} stream does not end. Download or copy it again.")


def _drain(stream: Any, data: bytes) -> Iterator[bytes]:
    if not hasattr(stream, "needs_input"):
        yield stream.decompress(data)
        return
    yield stream.decompress(data, _OUTPUT_BYTES)
    while not (stream.eof or stream.needs_input):
        yield stream.decompress(b"", _OUTPUT_BYTES)
