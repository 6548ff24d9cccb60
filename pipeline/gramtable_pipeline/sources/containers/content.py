"""A file or an archive's member, decompressed, with its first bytes at hand for telling its format."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import PurePath
from typing import IO

from gramtable.output.wording import printable
from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers import compression
from gramtable_pipeline.sources.containers.charsets import OR_MARK, charset_of
from gramtable_pipeline.sources.containers.pieces import as_file, pieces_of
from gramtable_schemas.errors import Error

_HEAD_BYTES = 1 << 16
# How far into the latest file the reader has come, for a sample that stops early.
BYTES_READ: ContextVar[Callable[[], int] | None] = ContextVar("bytes read", default=None)


class _Expansion:
    """Compares all that comes out of a file, through however many layers, with how much of it has been read."""

    def __init__(self, name: str, consumed: Callable[[], int]) -> None:
        self._name, self._consumed, self._produced = name, consumed, 0

    def watched(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._produced += len(piece)
            if self._produced > max(limits.EXPANSION_ALLOWANCE, limits.EXPANSION_RATIO * self._consumed()):
                raise limits.PastLimit(
                    f"{self._name} decompresses to over {limits.EXPANSION_RATIO} times its size, which is the limit. "
                    "If it is real text, decompress it first."
                )
            yield piece


@dataclass(frozen=True)
class Content:
    name: str  # the path, followed by those inside archives
    path: Location | None  # None inside an archive
    stream: IO[bytes]  # from the start; seekable only for a whole uncompressed file on disk
    head: bytes
    compression: str | None
    config: IngestConfig
    depth: int  # the archives around it
    _expansion: _Expansion

    @cached_property
    def suffix(self) -> str:
        """The name's suffix in lower case, under that of any compression.

        It hints at content that could be several things.
        """
        suffixes = [suffix for suffix in PurePath(self.name.lower()).suffixes if suffix not in compression.SUFFIXES]
        return suffixes[-1] if suffixes else ""

    @property
    def is_whole(self) -> bool:
        """Whether the head is all of it."""
        return len(self.head) < _HEAD_BYTES

    @cached_property
    def charset(self) -> str | None:
        """The codec, or None if this is not text."""
        return charset_of(self.head, self.name, self.config.encoding)

    @cached_property
    def opening(self) -> str:
        """The head as text, whose last line may be cut. Empty if this is not text."""
        return self.head.decode(self.charset, "ignore").lstrip("\ufeff") if self.charset else ""

    def text(self, charset: str | None = None) -> IO[str]:
        """Opens the stream as text, with newlines for all line ends. A later part is given its file's `charset`."""
        return io.TextIOWrapper(self.stream, charset or self.charset or "utf-8", OR_MARK)

    def member(self, name: str, stream: IO[bytes]) -> "Content":
        """Opens a member of this archive."""
        if self.depth >= limits.ARCHIVE_DEPTH:
            raise limits.PastLimit(
                f"{self.name} nests archives deeper than the limit of {limits.ARCHIVE_DEPTH}. Unpack it first."
            )
        pieces = self._expansion.watched(pieces_of(stream))
        return _unwrap(f"{self.name}/{name}", None, as_file(pieces), self.config, self.depth + 1, self._expansion)


@contextmanager
def open_content(path: Location, config: IngestConfig, start: int = 0, stop: int | None = None) -> Iterator[Content]:
    """Opens a file, decompressed.

    `start` and `stop` choose a range of its bytes, which must be whole streams if it is compressed.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise Error(f"Can't read {path}: {error.strerror}.") from error
    with file:
        stream: IO[bytes] = file
        if path.name.lower().endswith(compression.SUFFIXES) and path.stat().st_size < compression.LEAST_BYTES:
            raise Error(f"{path} is cut short: it is too small to be a compressed file. Download or copy it again.")
        if start or stop is not None:
            file.seek(start)
            end = path.stat().st_size if stop is None else stop
            stream = as_file(iter(lambda: file.read(min(_HEAD_BYTES, end - file.tell())), b""))
        BYTES_READ.set(bytes_read := lambda: file.tell() - start)
        yield _unwrap(str(path), path, stream, config, 0, _Expansion(str(path), bytes_read))


def _unwrap(
    name: str, path: Location | None, stream: IO[bytes], config: IngestConfig, depth: int, expansion: _Expansion
) -> Content:
    outermost = None
    for _ in range(limits.ARCHIVE_DEPTH):
        head = stream.read(_HEAD_BYTES)
        if stream.seekable():
            stream.seek(0)
        else:
            stream = as_file(chain([head], pieces_of(stream)))
        if not (codec := compression.compression_of(head)):
            return Content(name, path, stream, head, outermost, config, depth, expansion)
        outermost = outermost or codec
        stream = as_file(expansion.watched(compression.decompressed(stream.read, codec, name)))
    raise Error(f"{name} is compressed {limits.ARCHIVE_DEPTH} times over, which is the limit. Decompress it first.")


def bounded_lines(text: IO[str]) -> Iterator[str | None]:
    """Yields each line, or None for one past the limit on a record, which is never held whole."""
    while line := text.readline(limits.RECORD_CHARACTERS + 1):
        if len(line) <= limits.RECORD_CHARACTERS:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = text.readline(_HEAD_BYTES)
        yield None


@contextmanager
def explaining_damage(name: str, kind: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turns the `errors` that a library raises for a bad file of some `kind` into one that names the file."""
    try:
        yield
    except errors as error:
        cause = printable(str(error).strip().partition("\n")[0])
        raise Error(f"{name} is cut short or damaged: it is not valid {kind} ({cause}). Get a new copy.") from error
