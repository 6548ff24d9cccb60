"""A path in a bucket, with as much of `pathlib.Path` as gramtable uses, and with conditional writes."""

import io
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple, Self, TypeVar

from gramtable.storage.buckets import Conflict, request
from gramtable_schemas.errors import BucketError

T = TypeVar("T")

_FIRST_READ_BYTES, _LARGEST_READ_BYTES = 1 << 18, 16 << 20
_UPLOAD_PIECE_BYTES, _UPLOADS_AT_ONCE = 16 << 20, 4


class Version(NamedTuple):
    """What the store says of one version of an object."""

    st_size: int
    st_mtime_ns: int
    etag: str
    number: str | None  # GCS wants it for a conditional write

    @classmethod
    def of(cls, meta: dict[str, Any]) -> Self:
        return cls(meta["size"], int(meta["last_modified"].timestamp() * 1e9), meta["e_tag"], meta["version"])


class _Listing:
    """Holds all that is under one folder at one moment."""

    def __init__(self, top: str, objects: list[dict[str, Any]]) -> None:
        self.top, self.children = top, dict[str, set[str]]()
        for meta in objects:
            key = meta["path"]
            while key != top and key not in (siblings := self.children.setdefault(posixpath.dirname(key), set())):
                siblings.add(key)
                key = posixpath.dirname(key)
        # Some tools mark a folder with an empty object of its name.
        self.files = {m["path"]: Version.of(m) for m in objects if m["size"] or m["path"] not in self.children}

    def covers(self, key: str) -> bool:
        return not self.top or f"{key}/".startswith(f"{self.top}/")


@dataclass(frozen=True)
class BucketPath:
    """Names an object, or the folder that keys with its prefix make.

    A path that came from a listing is pinned to the version that was listed, and reading any other is an error.
    """

    bucket: str  # with its scheme
    key: str
    _pinned: Version | None = field(default=None, compare=False, repr=False)
    _listing: _Listing | None = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketPath, (self.bucket, self.key, self._pinned)

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def __lt__(self, other: Self) -> bool:
        return self.parts < other.parts

    def __truediv__(self, name: str) -> Self:
        return self._at(posixpath.normpath(posixpath.join(f"/{self.key}", name)).lstrip("/"))

    def _at(self, key: str) -> Self:
        listing = self._listing if self._listing and self._listing.covers(key) else None
        return type(self)(self.bucket, key, listing.files.get(key) if listing else None, listing)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.bucket, *PurePosixPath(self.key).parts

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return self._at(posixpath.dirname(self.key))

    @property
    def parents(self) -> Sequence[Self]:
        return (self.parent, *self.parent.parents) if self.key else ()

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def as_posix(self) -> str:
        """Spells the path without its scheme, for code that works on paths as text."""
        return f"/{self.bucket.partition('://')[2]}/{self.key}"

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def _request(self, call: Callable[[Any], T]) -> T:
        return request(self.bucket, str(self), call)

    def stat(self) -> Version:
        if self._pinned:
            return self._pinned
        if self._listing or not self.key:
            raise FileNotFoundError(2, "No such object", str(self))
        return Version.of(self._request(lambda store: store.head(self.key)))

    def pinned(self) -> Self:
        return replace(self, _pinned=self.stat())

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return self.stat() is not None
        return False

    def is_dir(self) -> bool:
        if self._listing or self._pinned:
            return self._listing is not None and self.key in self._listing.children
        return bool(self._request(lambda store: next(store.list(self.key, chunk_size=1), None)))

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()  # a listing first, because only its answer tells of a missing bucket

    def listed(self) -> Self:
        """Lists everything under this folder. The path that is returned, and those made from it, then ask no more."""
        if self._listing or self._pinned:
            return self
        objects = self._request(lambda store: store.list(self.key, chunk_size=1000).collect())
        return replace(self, _listing=_Listing(self.key, objects))

    def iterdir(self) -> Iterator[Self]:
        if self._listing:
            return map(self._at, self._listing.children.get(self.key, ()))
        found = self._request(lambda store: store.list_with_delimiter(self.key))
        files = (replace(self, key=m["path"], _pinned=Version.of(m)) for m in found["objects"] if m["path"] != self.key)
        return iter([*files, *map(self._at, found["common_prefixes"])])

    def glob(self, pattern: str) -> Iterator[Self]:
        """Matches as the `glob` module does: `**` is any folders, and no wildcard matches a leading dot."""
        first, _, rest = pattern.partition("/")
        start = self.listed() if first == "**" else self
        for child in () if start._pinned else start.iterdir():
            if child.name.startswith(".") and not first.startswith("."):
                continue
            if first == "**":
                yield from child.glob(pattern) if rest else [child]
            elif fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]
        if first == "**" and rest:
            yield from start.glob(rest)

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BufferedReader(_Ranges(self.pinned()))

    def read_range(self, start: int, stop: int) -> bytes:
        options = {"range": (start, stop)} | ({"if_match": self._pinned.etag} if self._pinned else {})
        try:
            return bytes(self._request(lambda store: store.get(self.key, options=options).bytes()))
        except (Conflict, FileNotFoundError):
            raise BucketError(f"{self} changed while it was being read. Run this again once it is complete.") from None

    def _read_with_version(self) -> tuple[bytes, Version]:
        """Reads the object as it is now."""

        def get(store: Any) -> tuple[bytes, Version]:
            version = Version.of((answer := store.get(self.key)).meta)
            return bytes(answer.bytes()), version

        return self._request(get)

    def read_if_there(self) -> tuple[bytes, Version | None]:
        with suppress(FileNotFoundError):
            return self._read_with_version()
        return b"", None

    def read_bytes(self) -> bytes:
        return self._read_with_version()[0]

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Does nothing, because a folder exists by its objects."""

    def upload(self, file: Path) -> None:
        """Replaces the object, which readers see whole or not at all."""
        pieces = {"chunk_size": _UPLOAD_PIECE_BYTES, "max_concurrency": _UPLOADS_AT_ONCE}
        self._request(lambda store: store.put(self.key, file, **pieces))

    def copy_to(self, other: Self) -> None:
        """Copies the object inside its bucket, where the store does the work."""
        self._request(lambda store: store.copy(self.key, other.key))

    def write_if(self, expected: Version | None, data: bytes) -> Version | None:
        """Writes only if the object is that version, or is absent for None. Returns the new version, or else None."""
        mode: str | dict[str, str] = "create"
        if expected:
            mode = {"e_tag": expected.etag} | ({"version": expected.number} if expected.number else {})
        with suppress(Conflict, FileNotFoundError):
            self._request(lambda store: store.put(self.key, data, mode=mode))
        # The answer can't be trusted alone: if it was lost, the retry conflicts with the write itself.
        found, version = self.read_if_there()
        return version if found == data else None

    def delete(self, objects: Sequence["BucketPath"]) -> None:
        """Deletes objects of this bucket, many with each request. Those that are gone already are no error."""
        keys = [path.key for path in objects]
        try:
            self._request(lambda store: store.delete(keys) if keys else None)
        except FileNotFoundError:  # GCS and Azure stop at the first that is missing
            for path in objects if keys[1:] else ():
                self.delete([path])


class _Ranges(io.RawIOBase):
    """Reads an object by ranges, which grow for as long as reading goes straight on.

    A failed request is raised again on closing, because a format's library may have taken it for damage.
    """

    def __init__(self, path: BucketPath) -> None:
        self._path, self._size = path, path.stat().st_size
        self._position, self._start, self._held = 0, 0, memoryview(b"")
        self._failure: BucketError | None = None

    def close(self) -> None:
        super().close()
        if failure := self._failure:
            self._failure = None
            raise failure

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        offset = self._position - self._start
        if not 0 <= offset < len(self._held):
            if self._position >= self._size:
                return 0
            wanted = max(len(buffer), 2 * offset if offset == len(self._held) else 0, _FIRST_READ_BYTES)
            stop = min(self._position + min(wanted, _LARGEST_READ_BYTES), self._size)
            try:
                self._held = memoryview(self._path.read_range(self._position, stop))
            except BucketError as error:
                self._failure = error
                raise
            self._start, offset = self._position, 0
        count = min(len(buffer), len(self._held) - offset)
        buffer[:count] = self._held[offset : offset + count]
        self._position += count
        return count
