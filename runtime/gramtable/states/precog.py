"""PRECOG: start from the stored state of a retrieved passage, and read only the question."""

import os
from functools import cached_property, partial
from typing import Any

from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.encoder import check_same_encoder, checked_text, key_vectors, load_encoder, query_vector
from gramtable.retrieval.passages import Passage
from gramtable.states.format_1 import StateReader
from gramtable.states.injection import Chunk, Injecting, StateSource
from gramtable.states.prompts import Prompter
from gramtable.states.store import StateStore
from gramtable.storage.generation import read_manifest
from gramtable.storage.locations import local_folder
from gramtable.storage.reader import Handle, Resources
from gramtable.storage.sizes import check_count
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.states import State, StateFormat, decode_state, split_tokens


class StateMemory(Injecting, Handle[Any]):
    """A table of states. `encoder` and `reranker` are those of `gramtable.open`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        dram: int | str = "256MiB",
        encoder: str | None = None,
        reranker: str | None = None,
    ) -> None:
        manifest = read_manifest(folder := local_folder(path))
        if manifest.index and not manifest.states:
            raise Error(
                f"{folder} is a table of phrases, and this needs a table of states. Open it with gramtable.open."
            )
        kind = PhraseReader if manifest.index else StateReader
        self.reader = kind(folder, Resources.parse(dram, 0, False, encoder, reranker))
        self._format: StateFormat = self.reader.manifest.states

    def __len__(self) -> int:
        reader = self.reader
        return int(reader.manifest.entries if isinstance(reader, StateReader) else reader.passages.count)

    def search(self, question: str, k: int = 1) -> list[Chunk]:
        """Returns the best passages, the best first, by the best search that the table and the install allow."""
        check_count("k", k)
        if isinstance(reader := self.reader, StateReader):
            return self._nearest_in(reader, question, k)
        (searcher := reader.searcher).prefetch = self._store.prefetch
        passages = searcher.search(checked_text(question), k, None, searcher.best_way[0]).passages
        return [self._chunk_of(passage, is_first=not place) for place, passage in enumerate(passages)]

    @cached_property
    def _prompter(self) -> Prompter:
        return Prompter(self.reader.tokenizer_json(), self._format)

    @cached_property
    def _store(self) -> StateStore:
        return StateStore(self.reader)

    def close(self) -> None:
        vars(self).pop("_store", None)  # it holds the caches
        super().close()

    def _chunk_of(self, passage: Passage, is_first: bool) -> Chunk:
        text, prompter = self._prompter.text_of(passage), self._prompter
        first, later = prompter.first(text), prompter.later(text)
        source = StateSource(self.reader.path, self._format, partial(self._state_of, passage, first), first, later)
        tokens = later if self._format.key_shape and not is_first else first
        return Chunk(self.reader.passages.number_of(passage.id), text, tokens, passage.score, source)

    def _state_of(self, passage: Passage, tokens: tuple[int, ...]) -> State | Array | None:
        if (record := self._store.record_of(passage)) is None or self._format.key_shape:
            return record
        stored, state = split_tokens(record)
        return decode_state(state, self._format) if stored == tokens else None

    def _nearest_in(self, reader: StateReader, question: str, k: int) -> list[Chunk]:
        chunks = []
        for number, score in reader.nearest(query_vector(self._encoder, question), k):
            tokens, text = reader.chunk(number)
            source = StateSource(self.reader.path, reader.format, partial(reader.state, number))
            chunks.append(Chunk(number, text, tokens, score, source))
        return chunks

    @cached_property
    def _encoder(self) -> Any:
        reader = self.reader
        encoder = load_encoder(reader.resources.encoder or reader.manifest.encoder)
        (key,) = key_vectors(encoder, [reader.chunk(0)[1]])
        is_as_wide = len(key) == reader.manifest.counts["keys"]["layout"]["dim"]
        stored = key * reader.nearest(key, 1)[0][1] if is_as_wide else ()  # the nearest key's part along this one
        check_same_encoder(encoder, key, stored, reader.path, reader.manifest.encoder)
        return encoder
