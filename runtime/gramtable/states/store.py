"""Finds a passage's state: among those that the build stored, or those that a server has added."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import Passage
from gramtable.storage.stores import RecordStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.checksums import sealed, unsealed
from gramtable_schemas.errors import Error

ADDED_FOLDER = "added-states"  # in the generation's own, so that a rebuild removes it
_SPARE_STATES = 8  # by which servers that add at once may pass the budget


class StateStore:
    """A state that is missing or damaged is None, and the model then reads the passage."""

    def __init__(self, reader: PhraseReader) -> None:
        self._passages, self._tiers = reader.require_passages(), reader.tiers
        self._added, store = reader.generation.folder / ADDED_FOLDER, reader.manifest.stores.get("states")
        self._fingerprint = reader.manifest.fingerprint
        self._stored = store and RecordStore(store, reader.tiers.disk)

    def prefetch(self, number: int) -> None:
        if self._stored:
            self._tiers.prefetch(self._stored.locate(np.array([number])).blocks)
        with suppress(OSError, AttributeError), self._path_of(number).open("rb") as file:  # macOS takes no advice
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def record_of(self, passage: Passage) -> Array | None:
        if (number := self._passages.number_of(passage.id)) is None:
            return None
        with suppress(Error):
            if self._stored and len(record := self._stored.read(np.array([number]), self._tiers).values):
                return record
        with suppress(OSError):
            found = unsealed(np.fromfile(path := self._path_of(number), np.uint8))
            with suppress(OSError):  # another user's server may own it
                os.utime(path)
            return found
        return None

    def add(self, passage: Passage, record: bytes, budget: int) -> None:
        """Keeps a state if the disk allows, in place of those that were used least lately. Servers may share them."""
        if len(record) > budget or (number := self._passages.number_of(passage.id)) is None:
            return
        draft = self._added / f".{uuid.uuid4().hex}"
        with suppress(OSError):
            self._make_folder()
            if _make_room(list(self._added.iterdir()), len(data := sealed(record)), budget):
                try:
                    draft.write_bytes(data)
                    draft.replace(self._path_of(number))
                finally:
                    draft.unlink(missing_ok=True)

    def _make_folder(self) -> None:
        """Gives it the generation's owner and mode, so that the next build can remove it."""
        with suppress(FileExistsError):
            self._added.mkdir()
            self._added.chmod((generation := self._added.parent.stat()).st_mode)
            with suppress(PermissionError):
                os.chown(self._added, generation.st_uid, generation.st_gid)

    def _path_of(self, number: int) -> Path:
        return self._added / f"{self._fingerprint}-{number}.state"


def _make_room(files: Sequence[Path], size: int, budget: int) -> bool:
    """Leaves alone a folder that is far over the budget, because it is that of a server with a larger one."""
    statuses = sorted(((file.stat(), file) for file in files), key=lambda pair: -pair[0].st_mtime_ns)
    if sum(status.st_size for status, _ in statuses) > budget + _SPARE_STATES * size:
        return False
    room = budget - size
    for status, file in statuses:
        if (room := room - status.st_size) < 0:
            file.unlink(missing_ok=True)
    return True
