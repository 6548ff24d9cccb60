"""The work folder: each stage's output, under a fingerprint of all that decides it."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location, located
from gramtable_pipeline.writing.files import describe_file, listed, remove, write_file
from gramtable_pipeline.writing.locks import locked
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

_DONE = "_stage.json"  # `sizes_in` passes over names that start with an underscore
_NAMES = "output-names.json"  # cleaning removes only what has such a name, because the folder may hold a user's files
# gramtable 0.1 wrote these, and kept no list of them. They may hold text that has since been removed.
_UNLISTED_NAMES = (
    *("ingest", "malformed", "tokenize", "tokenizer", "select", "entities", "mine", "rank", "embed"),
    *("chunk", "states", "grams", "touches", "hottest"),
)
_OUTPUT = re.compile(r"(.+)-([0-9a-f]{16})(?:\.json)?")
_SETTLED_SECONDS = 2  # a younger file could change again without its timestamps showing it

Checksums = Callable[[list[Path]], list[str]]


def fingerprint(*parts: Any) -> str:
    """Hashes JSON values and dataclasses."""
    return checksum(json.dumps(parts, sort_keys=True, default=asdict).encode())


def work_folder(table: Location, setting: str) -> Location:
    if isinstance(table, BucketPath) and not table.key:
        raise Error(f"A table needs a folder of its own, and {table} is a whole bucket. Give {table}/NAME.")
    return located(setting).resolve() if setting else table.with_name(f"{table.name}.work")


def report_path(table: Location) -> Location:
    return table.with_name(f"{table.name}.report.html")


@dataclass(frozen=True)
class Output:
    """What a finished stage left, with the figures that it counted and the time that it took."""

    path: Location
    fingerprint: str
    counts: dict[str, Any]
    seconds: float = 0
    sizes: dict[str, int] | None = None  # of its files, by name. A task that Spark has given up on may add others.

    @property
    def files(self) -> dict[Location, int]:
        return {self.path / name: size for name, size in (self.sizes or {}).items()}


class Work:
    """One table's view of a work folder. Several tables may share the folder, so it notes what each of them uses."""

    def __init__(self, folder: Location, table: Location) -> None:
        self.folder, self._table = folder, table
        self._notes = folder / f"table-{checksum(os.fsencode(str(table)))}.json"
        self._used, self._named = set[str](), set[str]()
        folder.mkdir(parents=True, exist_ok=True)
        self._used_before = _used_in(_read(self._notes))

    def claim(self) -> AbstractContextManager[object]:
        return locked(
            self.folder / ".lock", f"Another build is using {self.folder}. Wait for it to end, or set another work."
        )

    def use(self, name: str, key: str) -> Location:
        """Returns the path for an output, and notes that this build needs it."""
        if name not in self._named and name not in (names := self._names()):
            write_file(self.folder / _NAMES, json.dumps({"names": [*names, name]}).encode())
        self._named.add(name)
        if key not in self._used:
            self._used.add(key)
            self._note(latest=sorted(self._used))
        return self.folder / f"{name}-{key}"

    def published(self) -> None:
        """Notes what the published table was made from, and removes the rest, which may hold text that is now gone."""
        self._note(published=sorted(self._used))
        remove(*self.unneeded(everything=False))

    def _note(self, **keys: list[str]) -> None:
        write_file(self._notes, json.dumps(_read(self._notes) | keys | {"table": str(self._table)}).encode())

    def _names(self) -> list[str]:
        return list(_read(self.folder / _NAMES).get("names", ()))

    def finished(self, stage: str, key: str) -> Output | None:
        """Finds a stage's output. One with a lost or cut file doesn't count: the rest would be read in silence."""
        folder = self.folder / f"{stage}-{key}"
        done = _read(folder / _DONE)
        if not done or done.get("sizes") != sizes_in(folder):
            return None
        return Output(folder, key, done["counts"], done.get("seconds", 0), done["sizes"])

    def finish(self, output: Output, cache_key: str = "") -> Output:
        """Marks an output as whole, and as the newest with its cache key."""
        sizes = sizes_in(output.path) if output.sizes is None else output.sizes
        done = {"counts": output.counts, "seconds": output.seconds, "sizes": sizes}
        write_file(output.path / _DONE, json.dumps(done | {"cache_key": cache_key}).encode())
        counts = json.loads(json.dumps(output.counts))  # as a later build will read them
        return replace(output, counts=counts, sizes=sizes)

    def cached(self, stage: str, cache_key: str) -> list[Output]:
        """Lists a stage's finished outputs that have this cache key: this table's first, and the newest first."""
        marks = list[Location](listed(self.folder).glob(f"{stage}-*/{_DONE}"))
        marks.sort(key=lambda mark: -mark.stat().st_mtime_ns)
        names = (mark.parent.name for mark in marks if _read(mark).get("cache_key") == cache_key)
        outputs = (output for name in names if (output := self.finished(stage, name.removeprefix(f"{stage}-"))))
        return sorted(outputs, key=lambda output: output.fingerprint not in self._used_before)

    def unneeded(self, everything: bool) -> list[Location]:
        """Lists what no table's published or latest build has used. With `everything`, this table needs nothing."""
        if not everything and not self._notes.exists():
            raise Error(
                f"{self.folder} has no record of a build of {self._table}. If the table has moved, build it once "
                "here. Or clean with --all."
            )
        needed, stale, folder = set[str](), [], listed(self.folder)
        for path in folder.glob("table-*.json"):
            notes = _read(path)
            if everything and path == self._notes:
                stale.append(path)
            elif path == self._notes or located(notes.get("table", "")).exists() or "published" not in notes:
                needed |= _used_in(notes)
        names = {*self._names(), *_UNLISTED_NAMES}
        outputs = ((path, _OUTPUT.fullmatch(path.name)) for path in sorted(list[Location](folder.iterdir()), key=str))
        return [path for path, found in outputs if found and found[1] in names and found[2] not in needed] + stale

    def content_checksums(self, paths: Sequence[Location], checksums_of: Checksums | None = None) -> list[str]:
        """Identifies files' contents: an object's by what its store says, and a local file's by its checksum.

        A file is read again only if its size, inode or timestamps have changed.
        """
        if not (local := {path: path.stat() for path in paths if isinstance(path, Path)}):
            return [f"{path.stat().etag} {path.stat().st_size}" for path in paths if isinstance(path, BucketPath)]
        memo_path, started = self.folder / "input-checksums.json", time.time()
        memo = _read(memo_path)
        stamps = {path: [s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns] for path, s in local.items()}
        keys = {path: checksum(os.fsencode(path)) for path in local}  # a file's name may be redacted
        memo = {key: entry for key, entry in memo.items() if "/" not in key}
        known = {path: memo[key][1] for path, key in keys.items() if memo.get(key, [None])[0] == stamps[path]}
        unknown = [path for path in local if path not in known]
        known |= dict(zip(unknown, (checksums_of or checksums)(unknown), strict=True))
        for path in unknown:
            if started - local[path].st_ctime > _SETTLED_SECONDS:
                memo[keys[path]] = [stamps[path], known[path]]
        write_file(memo_path, json.dumps(memo).encode())
        return [known[path] for path in local]


def checksums(paths: Iterable[Path]) -> list[str]:
    return [describe_file(path).checksum for path in paths]


def sizes_in(folder: Location) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.glob("[!._]*")}


def _used_in(notes: dict[str, Any]) -> set[str]:
    """Returns the fingerprints that a table's published or latest build has used."""
    return {*notes.get("published", ()), *notes.get("latest", ())}


def _read(path: Location) -> dict[str, Any]:
    """Reads notes, taking damaged ones for empty: all that they hold can be worked out again."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
