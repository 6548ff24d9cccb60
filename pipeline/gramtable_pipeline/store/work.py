"""The work folder: each stage's Parquet output, under a fingerprint of all that decides it."""

import functools
import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from gramtable_pipeline.store.files import describe_file, locked, write_file
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

_DONE = "_stage.json"  # Spark passes over names that start with an underscore
_SETTLED_SECONDS = 2  # a younger file could change again without its timestamps showing it
_PRODUCT = re.compile(
    r"(?:ingest|malformed|tokenize|tokenizer|select|entities|mine|rank|embed|chunk|states|grams|touches|hottest)"
    r"-([0-9a-f]{16})(?:\.json)?"
)


def fingerprint(*parts: Any) -> str:
    return checksum(json.dumps([_code_version(), *parts], sort_keys=True, default=asdict).encode())


@functools.cache
def _code_version() -> str:
    def sources(folder: Traversable) -> Iterator[bytes]:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.is_dir():
                yield from sources(entry)
            elif entry.name.endswith(".py"):
                yield entry.read_bytes()

    packages = ("gramtable_schemas", "gramtable_pipeline")
    return checksum(b"".join(source for package in packages for source in sources(resources.files(package))))


def work_folder(table: Path, setting: str) -> Path:
    return Path(setting).expanduser().resolve() if setting else table.with_name(f"{table.name}.work")


def report_path(table: Path) -> Path:
    return table.with_name(f"{table.name}.report.html")


@dataclass(frozen=True)
class Output:
    """A finished stage."""

    folder: Path
    fingerprint: str
    counts: dict[str, Any]
    seconds: float = 0


class Work:
    """Several tables may share one folder, and it notes what each of them uses."""

    def __init__(self, folder: Path, table: Path) -> None:
        self.folder, self._table = folder, table
        self._notes = folder / f"table-{checksum(bytes(table))}.json"
        self._used: set[str] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self) -> AbstractContextManager[None]:
        return locked(
            self.folder / ".lock", f"Another build is using {self.folder}. Wait for it to end, or set another work."
        )

    def stage_folder(self, stage: str, key: str) -> Path:
        return self.folder / f"{stage}-{key}"

    def use(self, key: str) -> None:
        self._used.add(key)
        self._note(latest=sorted(self._used))

    def published(self) -> None:
        self._note(published=sorted(self._used))

    def _note(self, **keys: list[str]) -> None:
        write_file(self._notes, json.dumps(_read(self._notes) | keys | {"table": str(self._table)}).encode())

    def finished(self, stage: str, key: str) -> Output | None:
        """None too if a file has been lost or cut, because Spark would read the rest without a word."""
        folder = self.stage_folder(stage, key)
        done = _read(folder / _DONE)
        return (
            Output(folder, key, done["counts"], done.get("seconds", 0)) if done.get("sizes") == _sizes(folder) else None
        )

    def finish(self, output: Output, family: str = "") -> Output:
        done = {"counts": output.counts, "seconds": output.seconds, "sizes": _sizes(output.folder), "family": family}
        write_file(output.folder / _DONE, json.dumps(done).encode())
        return output

    def relatives(self, stage: str, family: str) -> list[Output]:
        """The finished outputs that were given this family, the newest first."""
        marks = sorted(self.folder.glob(f"{stage}-*/{_DONE}"), key=lambda mark: -mark.stat().st_mtime_ns)
        keys = (mark.parent.name.removeprefix(f"{stage}-") for mark in marks if _read(mark).get("family") == family)
        return [output for key in keys if (output := self.finished(stage, key))]

    def unneeded(self, everything: bool) -> list[Path]:
        """What no table's published or latest build has used. With `everything`, this table needs nothing."""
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
        products = ((path, _PRODUCT.fullmatch(path.name)) for path in sorted(self.folder.iterdir()))
        return [path for path, named in products if named and named[1] not in needed] + stale

    def content_checksums(self, paths: Sequence[Path]) -> list[str]:
        """A file is read again only if its size, inode or timestamps have changed."""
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
    return {path.name: path.stat().st_size for path in folder.glob("*.parquet")}


def _read(path: Path) -> dict[str, Any]:
    """All that is noted here can be worked out again."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
