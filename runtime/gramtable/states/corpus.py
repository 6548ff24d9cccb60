"""PRECOG: start from the stored state of a retrieved passage, and read only the question."""

import os
from functools import cached_property, partial
from typing import Any

from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.encoder import check_same_encoder, checked_text, key_vectors, load_encoder, query_vector
from gramtable.retrieval.passages import Passage
from gramtable.retrieval.search import Searcher, SearchModels
from gramtable.states.format_1 import StateReader
from gramtable.states.injection import Chunk, Injecting, Origin
from gramtable.states.prompts import Prompter
from gramtable.states.store import StateStore
from gramtable.storage.generation import read_manifest
from gramtable.storage.handle import Handle, reader_of
from gramtable.storage.locations import local_folder
from gramtable.storage.reader import Resources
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
        self._open(PhraseReader if manifest.index else StateReader, folder, Resources.parse(dram))
        self._models = SearchModels(*(os.fspath(name) if name else None for name in (encoder, reranker)))
        self._format: StateFormat = reader_of(self).manifest.states

    def __len__(self) -> int:
        reader = reader_of(self)
        return int(reader.manifest.entries if isinstance(reader, StateReader) else reader.passages.count)

    def search(self, question: str, k: int = 1) -> list[Chunk]:
        """Returns the best passages, the best first, by the best search that the table and the install allow."""
        check_count("k", k)
        if isinstance(reader := reader_of(self), StateReader):
            return self._nearest_in(reader, question, k)
        passages = self._searcher.search(checked_text(question), k, None, self._searcher.best_way[0]).passages
        return [self._chunk_of(passage, is_first=not place) for place, passage in enumerate(passages)]

    @cached_property
    def _prompter(self) -> Prompter:
        return Prompter(reader_of(self).tokenizer_json(), self._format)

    @cached_property
    def _store(self) -> StateStore:
        return StateStore(reader_of(self), self._format)

    @cached_property
    def _searcher(self) -> Searcher:
        searcher = Searcher(reader_of(self).passages, self._models)
        searcher.prefetch = self._store.prefetch
        return searcher

    def _chunk_of(self, passage: Passage, is_first: bool) -> Chunk:
        text, prompter = self._prompter.text_of(passage), self._prompter
        first, later = prompter.first(text), prompter.later(text)
        origin = Origin(self._path, self._format, partial(self._state_of, passage, first), first, later)
        tokens = later if self._format.key_shape and not is_first else first
        return Chunk(reader_of(self).passages.number_of(passage.id), text, tokens, passage.score, origin)

    def _state_of(self, passage: Passage, tokens: tuple[int, ...]) -> State | Array | None:
        reader_of(self)  # it refuses a table that is closed
        if (record := self._store.record_of(passage)) is None or self._format.key_shape:
            return record
        stored, state = split_tokens(record)
        return decode_state(state, self._format) if stored == tokens else None

    def _nearest_in(self, reader: StateReader, question: str, k: int) -> list[Chunk]:
        chunks = []
        for number, score in reader.nearest(query_vector(self._encoder, question), k):
            tokens, text = reader.chunk(number)
            origin = Origin(self._path, reader.format, partial(lambda own: reader_of(self).state(own), number))
            chunks.append(Chunk(number, text, tokens, score, origin))
        return chunks

    @cached_property
    def _encoder(self) -> Any:
        reader = reader_of(self)
        encoder = load_encoder(self._models.encoder or reader.manifest.encoder)
        (key,) = key_vectors(encoder, [reader.chunk(0)[1]])
        is_as_wide = len(key) == reader.manifest.counts["keys"]["layout"]["dim"]
        cosine = reader.nearest(key, 1)[0][1] if is_as_wide else 0
        check_same_encoder(encoder, cosine, self._path, reader.manifest.encoder)
        return encoder
