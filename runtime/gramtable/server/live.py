"""A table that follows its rebuilds."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.generation import read_manifest
from gramtable.storage.hub import is_on_hub
from gramtable.storage.locations import address_of, local_folder
from gramtable_schemas.errors import Error

_FOLDER_SECONDS, _BUCKET_SECONDS, _HUB_SECONDS = 0.5, 3, 60  # between two looks at the manifest


class LiveTable:
    """Opens each new generation in a thread of its own, and closes the old one when its last user is done."""

    def __init__(self, path: str, opened: Callable[[], PhraseReader]) -> None:
        self._path, self._opened, self._table = path, opened, opened()
        self._lock, self._users, self._stopping = threading.Lock(), Counter[int](), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="gramtable-reload", daemon=True)
        self._watcher.start()

    @contextmanager
    def current(self) -> Iterator[PhraseReader]:
        with self._lock:
            self._users[id(table := self._table)] += 1
        try:
            yield table
        finally:
            with self._lock:
                self._users -= Counter([id(table)])
                if table is not self._table and id(table) not in self._users:
                    table.close()

    def _watch(self) -> None:
        seconds = (
            _HUB_SECONDS if is_on_hub(self._path) else _BUCKET_SECONDS if address_of(self._path) else _FOLDER_SECONDS
        )
        reported = ""
        while not self._stopping.wait(seconds):
            try:
                self._reload()
            except (Error, OSError) as error:
                if str(error) != reported:
                    logging.getLogger("gramtable").warning(
                        "Still serving the table as it was: %s", reported := str(error)
                    )

    def _reload(self) -> None:
        published, served = read_manifest(local_folder(self._path)), self._table.manifest
        if (published.generation, published.fingerprint) != (served.generation, served.fingerprint):
            table = self._opened()
            with self.current(), self._lock:
                self._table = table

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._watcher.join()
        self._table.close()
