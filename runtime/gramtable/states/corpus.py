"""PRECOG: start from the stored state of a retrieved chunk, and read only the question."""

import os
from functools import cached_property, partial
from typing import Any

from gramtable.pretrained.encoder import check_same_encoder, key_vectors, load_encoder, query_vector
from gramtable.states.injection import Chunk, Injecting, Origin
from gramtable.states.reader import StateReader
from gramtable.storage.handle import Handle, reader_of
from gramtable.storage.reader import Resources
from gramtable.storage.sizes import check_count
from gramtable_schemas.states import State


class StateMemory(Injecting, Handle[StateReader]):
    """A table of states. `encoder` says where the table's encoder is now, if it has moved."""

    def __init__(self, path: str | os.PathLike[str], *, dram: int | str = "256MiB", encoder: str | None = None) -> None:
        self._open(StateReader, path, Resources.parse(dram))
        self._encoder_name = str(encoder or reader_of(self).manifest.encoder)

    def __len__(self) -> int:
        return reader_of(self).manifest.entries

    def search(self, question: str, k: int = 1) -> list[Chunk]:
        """Returns the nearest chunks, the nearest first. A score is a cosine."""
        check_count("k", k)
        reader, chunks = reader_of(self), []
        for number, score in reader.nearest(query_vector(self._encoder, question), k):
            tokens, text = reader.chunk(number)
            origin = Origin(self._path, reader.format, partial(self._state, number))
            chunks.append(Chunk(number, text, tokens, score, origin))
        return chunks

    def _state(self, number: int) -> State:
        return reader_of(self).state(number)

    @cached_property
    def _encoder(self) -> Any:
        reader, encoder = reader_of(self), load_encoder(self._encoder_name)
        (key,) = key_vectors(encoder, [reader.chunk(0)[1]])
        is_as_wide = len(key) == reader.manifest.counts["keys"]["layout"]["dim"]
        cosine = reader.nearest(key, 1)[0][1] if is_as_wide else 0
        check_same_encoder(encoder, cosine, self._path, reader.manifest.encoder)
        return encoder
