"""The work folder: each stage's output, under a fingerprint of all that decides it."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from gramtable_pipeline.store.files import describe_file, locked, write_file
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

_DONE = "_stage.json"  # Spark passes over names that start with an underscore
_NAMES = "output-names.json"  # cleaning removes only what has such a name, because the folder may hold a user's files
# gramtable 0.1 wrote these, and kept no list of them.
_UNLISTED_NAMES = (
    *("ingest", "malformed", "tokenize", "tokenizer", "select", "entities", "mine", "rank", "embed"),
    *("chunk", "states", "grams", "touches", "hottest"),
)
_OUTPUT = re.compile(r"(.+)-([0-9a-f]{16})(?:\.json)?")
_SETTLED_SECONDS = 2  # a younger file could change again without its timestamps showing it


def fingerprint(*parts: Any) -> str:
    """Hashes JSON values and dataclasses."""
    return checksum(json.dumps(parts, sort_keys=True, default=asdict).encode())


def work_folder(table: Path, setting: str) -> Path:
    return Path(setting).expanduser().resolve() if setting else table.with_name(f"{table.name}.work")


def report_path(table: Path) -> Path:
    return table.with_name(f"{table.name}.report.html")


@dataclass(frozen=True)
class Output:
    """What a finished stage left, with the figures that it counted and the time that it took."""

    path: Path
    fingerprint: str
    counts: dict[str, Any]
    seconds: float = 0


class Work:
    """One table's view of a work folder. Several tables may share the folder, so it notes what each of them uses."""

    def __init__(self, folder: Path, table: Path) -> None:
        self.folder, self._table = folder, table
        self._notes = folder / f"table-{checksum(bytes(table))}.json"
        self._used: set[str] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self) -> AbstractContextManager[None]:
        return locked(
            self.folder / ".lock", f"Another build is using {self.folder}. Wait for it to end, or set another work."
        )

    def use(self, name: str, key: str) -> Path:
        """Returns the path for an output, and notes that this build needs it."""
        if name not in (names := self._names()):
            write_file(self.folder / _NAMES, json.dumps({"names": [*names, name]}).encode())
        if key not in self._used:
            self._used.add(key)
            self._note(latest=sorted(self._used))
        return self.folder / f"{name}-{key}"

    def published(self) -> None:
        """Notes that the published table was made from what this build has used."""
        self._note(published=sorted(self._used))

    def _note(self, **keys: list[str]) -> None:
        write_file(self._notes, json.dumps(_read(self._notes) | keys | {"table": str(self._table)}).encode())

    def _names(self) -> list[str]:
        return list(_read(self.folder / _NAMES).get("names", ()))

    def finished(self, stage: str, key: str) -> Output | None:
        """Finds a stage's output. One with a lost or cut file doesn't count: Spark would silently read the rest."""
        folder = self.folder / f"{stage}-{key}"
        done = _read(folder / _DONE)
        return (
            Output(folder, key, done["counts"], done.get("seconds", 0)) if done.get("sizes") == _sizes(folder) else None
        )

    def finish(self, output: Output, cache_key: str = "") -> Output:
        """Marks an output as whole, and as the newest with its cache key."""
        done = {"counts": output.counts, "seconds": output.seconds, "sizes": _sizes(output.path)}
        write_file(output.path / _DONE, json.dumps(done | {"cache_key": cache_key}).encode())
        return replace(output, counts=json.loads(json.dumps(output.counts)))  # as a later build will read them

    def cached(self, stage: str, cache_key: str) -> list[Output]:
        """Lists a stage's finished outputs that have this cache key, the newest first."""
        marks = sorted(self.folder.glob(f"{stage}-*/{_DONE}"), key=lambda mark: -mark.stat().st_mtime_ns)
        folders = (mark.parent for mark in marks if _read(mark).get("cache_key") == cache_key)
        return [output for path in folders if (output := self.finished(stage, path.name.removeprefix(f"{stage}-")))]

    def unneeded(self, everything: bool) -> list[Path]:
        """Lists what no table's published or latest build has used. With `everything`, this table needs nothing."""
        if not everything and not self._notes.exists():
            raise Error(
                f"{self.folder} has no record of a build of {self._table}. If the table has moved, build it once "
                "here. Or clean with --all."
            )
        needed, stale = set[str](), []
        for path in self.folder.glob("table-*.json"):
            notes = _read(path)
            if everything and path == self._notes:
                stale.append(path)
            elif path == self._notes or Path(notes.get("table", "")).exists() or "published" not in notes:
                needed.update(notes.get("published", ()), notes.get("latest", ()))
        names = {*self._names(), *_UNLISTED_NAMES}
        outputs = ((path, _OUTPUT.fullmatch(path.name)) for path in sorted(self.folder.iterdir()))
        return [path for path, found in outputs if found and found[1] in names and found[2] not in needed] + stale

    def content_checksums(self, paths: Sequence[Path]) -> list[str]:
        """Checksums files. One is read again only if its size, inode or timestamps have changed."""
        memo_path = self.folder / "input-checksums.json"
        memo, checksums = _read(memo_path), []
        for path in paths:
            status = path.stat()
            stamp = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
            known_stamp, known = memo.get(str(path), (None, ""))
            checksums.append(known if known_stamp == stamp else describe_file(path).checksum)
            if time.time() - status.st_ctime > _SETTLED_SECONDS:
                memo[str(path)] = [stamp, checksums[-1]]
        write_file(memo_path, json.dumps(memo).encode())
        return checksums


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.glob("[!._]*")}


def _read(path: Path) -> dict[str, Any]:
    """Reads notes, taking damaged ones for empty: all that they hold can be worked out again."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
