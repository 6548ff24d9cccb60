"""PRECOG: start from the stored state of a retrieved chunk, and read only the question."""

import os
from functools import cached_property, partial
from typing import Any, Self

from gramtable.hub import local_folder
from gramtable.model.encoder import load_encoder, query_vector
from gramtable.model.states.injection import Chunk, Injecting, Origin
from gramtable.sizes import check_count
from gramtable.states import StateReader
from gramtable.storage.reading import Resources
from gramtable_schemas.errors import Error
from gramtable_schemas.states import State


class StateMemory(Injecting):
    """A table of states. `encoder` says where the table's encoder is now, if it has moved."""

    def __init__(self, path: str | os.PathLike[str], *, dram: int | str = "256MiB", encoder: str | None = None) -> None:
        self._path = local_folder(path)
        self._opened: StateReader | None = StateReader(self._path, Resources.parse(dram))
        self._encoder_name = str(encoder or self._reader.manifest.encoder)

    def __len__(self) -> int:
        return self._reader.manifest.entries

    def search(self, question: str, k: int = 1) -> list[Chunk]:
        """The nearest chunks, the nearest first. A score is a cosine."""
        check_count("k", k)
        reader, chunks = self._reader, []
        for number, score in reader.nearest(query_vector(self._encoder, question), k):
            tokens, text = reader.chunk(number)
            origin = Origin(self._path, reader.format, partial(self._state, number))
            chunks.append(Chunk(number, text, tokens, score, origin))
        return chunks

    def stats(self) -> dict[str, Any]:
        """As `Table.stats`."""
        return self._reader.stats()

    def close(self) -> None:
        reader, self._opened = self._opened, None
        if reader:
            reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _state(self, number: int) -> State:
        return self._reader.state(number)

    @cached_property
    def _encoder(self) -> Any:
        return load_encoder(self._encoder_name)

    @property
    def _reader(self) -> StateReader:
        if self._opened is None:
            raise Error(f"The table {self._path} is closed. Use it inside its `with` block, or open it again.")
        return self._opened
