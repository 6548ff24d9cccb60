"""Stores a `ConversationMemory` in one SQLite file.

A table's generations never change, and this changes with every interaction. SQLite gives it transactions, locking
between processes, and deletion that overwrites.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gramtable_schemas import typed
from gramtable_schemas.arrays import Array
from gramtable_schemas.checksums import sealed, unsealed
from gramtable_schemas.errors import CorruptTable, Error
from gramtable_schemas.states import StateFormat, decode_chunk, with_tokens

Result = TypeVar("Result")

FILE_NAME = "conversations.sqlite"
VERSION = 1
_WAIT_SECONDS = 600  # forgetting may have to read many interactions again
_TABLES = (
    "CREATE TABLE settings (json BLOB)",
    "CREATE TABLE clusters (id INTEGER PRIMARY KEY AUTOINCREMENT, domain TEXT, keys BLOB, state BLOB)",
    "CREATE TABLE interactions (id INTEGER PRIMARY KEY AUTOINCREMENT, cluster INTEGER, key BLOB, chunk BLOB)",
    "CREATE TABLE kept (interaction INTEGER, length INTEGER, cluster INTEGER, key BLOB, state BLOB)",
    "CREATE INDEX interactions_by_cluster ON interactions (cluster)",
    "CREATE INDEX kept_by_cluster ON kept (cluster, interaction)",
    "CREATE UNIQUE INDEX kept_by_interaction ON kept (interaction, length)",
)


@dataclass(frozen=True)
class Settings:
    """What is fixed when a store is created. 0 means all. `tokenizer` is a checksum, `probe` a fixed text's key."""

    states: StateFormat
    tokenizer: str
    probe: tuple[float, ...] = ()
    prototypes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    keep: int = 1
    episodes: int = 8
    alpha: float = 0.1
    clusters: int = 8


@dataclass(frozen=True)
class Interaction:
    id: int
    text: str
    domain: str
    cluster: int


class Snapshot(NamedTuple):
    length: int  # of the tokens read
    key: Array
    state: Array


class Journal:
    """Reads and writes the store's records. Its other methods are for the functions given to `read` or `write`."""

    def __init__(self, folder: Path, first_settings: Callable[[], Settings]) -> None:
        self._path, self._lock, self._is_closed = folder / FILE_NAME, threading.Lock(), False
        settings = None
        if not self._path.exists():
            if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))) and not self._path.exists():
                raise Error(f"{folder} exists and is not a conversation memory. Choose a new or empty folder.")
            settings = first_settings()  # which may refuse, so before anything is created
            folder.mkdir(parents=True, exist_ok=True)
        with self._plain_errors():
            self._database = sqlite3.connect(self._path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self.settings = self._open(lambda: settings or first_settings())
        except BaseException:
            self.close()
            raise

    def _open(self, first_settings: Callable[[], Settings]) -> Settings:
        run = self._database.execute
        with self._plain_errors():
            # A write-ahead log would keep what has been forgotten. The default journal is deleted at each commit.
            run("PRAGMA secure_delete = ON")
            run("PRAGMA synchronous = EXTRA")
            is_new = not run("SELECT * FROM sqlite_master").fetchall()

        def stored_settings() -> Settings:
            if not run("SELECT * FROM sqlite_master").fetchall():
                for statement in (*_TABLES, f"PRAGMA user_version = {VERSION}"):
                    run(statement)
                run("INSERT INTO settings VALUES (?)", [sealed(json.dumps(asdict(first_settings())).encode())])
            if (version := run("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise Error(f"{self._path} has version {version}, newer than this release reads. Upgrade gramtable.")
            return typed.load(Settings, json.loads(self._one("SELECT json FROM settings").tobytes()))

        return self.write(stored_settings) if is_new else self.read(stored_settings)

    def read(self, function: Callable[[], Result]) -> Result:
        """Calls the function on one snapshot of the store."""
        return self._transact("BEGIN", function)

    def write(self, function: Callable[[], Result]) -> Result:
        """Calls the function, and keeps all its changes or none."""
        return self._transact("BEGIN IMMEDIATE", function)

    def _transact(self, begin: str, function: Callable[[], Result]) -> Result:
        # Not a context manager: Ctrl-C can land inside one that is written in Python, and leave the lock held.
        with self._plain_errors(), self._lock:
            if self._is_closed:
                raise Error(f"{self._path.parent} is closed. Use it inside its `with` block, or open it again.")
            with self._database:
                self._database.execute(begin)
                return function()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(str(error)) from error
            raise Error(f"Can't use {self._path}: {error}. It is as it was before this call.") from error

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._database.close()

    def clusters(self) -> list[tuple[int, str, Array]]:
        rows = self._rows("SELECT id, domain, keys FROM clusters ORDER BY id")
        return [(number, domain, self._opened(keys).view("<f4")) for number, domain, keys in rows]

    def consolidated(self, cluster: int) -> Array:
        return self._one("SELECT state FROM clusters WHERE id = ?", cluster)

    def put_cluster(self, cluster: int | None, domain: str, keys: Array, state: Array) -> int:
        values = [cluster, domain, sealed(keys), sealed(state)]
        return self._database.execute("REPLACE INTO clusters VALUES (?, ?, ?, ?)", values).lastrowid or 0

    def remove_cluster(self, cluster: int) -> None:
        self._database.execute("DELETE FROM clusters WHERE id = ?", [cluster])

    def append(self, interaction: Interaction, tokens: list[int], key: Array, kept: list[Snapshot]) -> Interaction:
        """Stores an interaction with its states, and drops the states of the cluster's older ones."""
        run = self._database.execute
        cluster = interaction.cluster
        chunk = with_tokens(tokens, interaction.text.encode())
        number = run("INSERT INTO interactions VALUES (NULL, ?, ?, ?)", [cluster, sealed(key), sealed(chunk)]).lastrowid
        if episodes := self.settings.episodes:
            latest = "SELECT id FROM interactions WHERE cluster = ?1 ORDER BY id DESC LIMIT ?2"
            run(f"DELETE FROM kept WHERE cluster = ?1 AND interaction NOT IN ({latest})", [cluster, episodes])
        for length, own, state in kept:
            run("INSERT INTO kept VALUES (?, ?, ?, ?, ?)", [number, length, cluster, sealed(own), sealed(state)])
        return replace(interaction, id=number or 0)

    def find(self, wanted: Interaction | int) -> Interaction:
        """Looks up an interaction. One of another store is not found, though its ID may be in use here."""
        number = wanted.id if isinstance(wanted, Interaction) else wanted
        is_id = isinstance(number, Integral) and not isinstance(number, bool) and 0 < number < 1 << 63
        found = self.interactions(int(number)) if is_id else []
        if not found or wanted not in (found[0], found[0].id):
            raise Error(f"{self._path.parent} has no interaction {wanted!r:.120}, so nothing was forgotten.")
        return found[0]

    def remove(self, interaction: int) -> None:
        self._database.execute("DELETE FROM interactions WHERE id = ?", [interaction])
        self._database.execute("DELETE FROM kept WHERE interaction = ?", [interaction])

    def members(self, cluster: int) -> dict[int, Array]:
        """Returns the keys of the cluster's interactions by ID, from the oldest."""
        rows = self._rows("SELECT id, key FROM interactions WHERE cluster = ? ORDER BY id", cluster)
        return {number: self._opened(key).view("<f4") for number, key in rows}

    def interactions(self, only: int | None = None) -> list[Interaction]:
        query = "SELECT i.id, chunk, domain, cluster FROM interactions i JOIN clusters c ON c.id = cluster"
        rows = self._rows(f"{query} WHERE i.id = {only:d}" if only else f"{query} ORDER BY i.id")
        return [
            Interaction(number, decode_chunk(self._opened(chunk).tobytes())[1], *place)
            for number, chunk, *place in rows
        ]

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM interactions").fetchone()[0])

    def tokens(self, interaction: int) -> tuple[int, ...]:
        return decode_chunk(self._one("SELECT chunk FROM interactions WHERE id = ?", interaction).tobytes())[0]

    def kept_keys(self, cluster: int) -> list[tuple[int, int, Array]]:
        rows = self._rows("SELECT interaction, length, key FROM kept WHERE cluster = ?", cluster)
        return [(number, length, self._opened(key).view("<f4")) for number, length, key in rows]

    def kept_state(self, interaction: int, length: int) -> Array:
        return self._one("SELECT state FROM kept WHERE interaction = ? AND length = ?", interaction, length)

    def kept_states(self, interaction: int) -> list[Array]:
        rows = self._rows("SELECT state FROM kept WHERE interaction = ? ORDER BY length", interaction)
        return [self._opened(state) for (state,) in rows]

    def _rows(self, query: str, *values: int) -> list[Any]:
        """Fetches all rows at once. A half-read cursor in a traceback would keep other processes from writing."""
        return self._database.execute(query, values).fetchall()

    def _one(self, query: str, *values: int) -> Array:
        return self._opened((self._database.execute(query, values).fetchone() or [None])[0])

    def _opened(self, record: object) -> Array:
        """Checks a record's checksum, as SQLite has none of its own, and returns its data."""
        if isinstance(record, bytes) and (data := unsealed(record)) is not None:
            return data.copy()
        raise self._damaged("a record is missing, or its checksum does not match")

    def _damaged(self, problem: str) -> CorruptTable:
        return CorruptTable(f"{self._path} is damaged: {problem}. Restore it from a copy.")
