"""Starts a grounded reply from its best passage's stored keys and values, and stores those that had to be read."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gramtable.answering.prompt import INSTRUCTION
from gramtable.engines.transformers.history import remember
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import Passage
from gramtable.states.attention import PrefixCache
from gramtable.states.binding import check_bound
from gramtable.states.prompts import Prompter
from gramtable.states.store import StateStore
from gramtable_schemas.errors import Error

_PROBED_ON_CPU, _PROBED_ON_GPU = 32, 256  # tokens: enough to keep each busy, and no more, because a reply waits
_LOADS_REMEMBERED = 8


class PassageStates:
    """`budget` is the disk that the states which it adds may take."""

    def __init__(self, model: Any, budget: int) -> None:
        self._model, self._budget = model, budget
        self._reader: PhraseReader | None = None
        self._store: StateStore | None = None
        self._loading: list[float] = []  # the latest loads' seconds for each token
        self._reading = float("inf")  # and the model's, once that has been measured

    def follow(self, reader: PhraseReader) -> None:
        """Turns to a table's states, if it has any of this model."""
        if reader is self._reader:
            return
        self._reader, self._store, self._loading = reader, None, []
        if not (state_format := reader.manifest.states) or not state_format.key_shape:
            return
        try:
            check_bound(self._model, state_format, "The table")
        except (Error, RuntimeError) as error:  # torch's, for weights that are quantized or offloaded
            warnings.warn(f"The model reads each passage, and uses no state. {error}", stacklevel=1)
            return
        self._store, self._prompter = StateStore(reader), Prompter(reader.tokenizer_json(), state_format)
        reader.searcher.prefetch = self._store.prefetch

    @contextmanager
    def starting(self, prompt: list[int], passage: Passage | None) -> Iterator[PrefixCache | None]:
        """Yields the cache to generate with, unless the prompt begins otherwise than the passage's state."""
        store = self._store
        if not (store and passage and (shared := _shared_with(prompt, self._prompter, passage))):
            yield None
            return
        cache, started = PrefixCache(self._model, self._prompter.format, shared), time.perf_counter()
        pays = len(self._loading) < _LOADS_REMEMBERED or min(self._loading) < self._reading
        if pays and (record := store.record_of(passage)) is not None:
            cache.load(record)
            remember(cache, np.array([prompt[: cache.get_seq_length()]]))
            self._loading = [(time.perf_counter() - started) / len(shared), *self._loading][:_LOADS_REMEMBERED]
        try:
            yield cache
        finally:
            if pays and (read := cache.record()):
                store.add(passage, read, self._budget)
            if len(self._loading) == _LOADS_REMEMBERED and self._reading == float("inf"):
                self._reading = self._seconds_per_token()

    @torch.no_grad()
    def _seconds_per_token(self) -> float:
        tokens = _PROBED_ON_CPU if (device := self._model.device).type == "cpu" else _PROBED_ON_GPU
        started = time.perf_counter()
        self._model.base_model(torch.zeros((1, tokens), dtype=torch.long, device=device), use_cache=False)[0].cpu()
        return (time.perf_counter() - started) / tokens


def _shared_with(prompt: list[int], prompter: Prompter, passage: Passage) -> tuple[int, ...]:
    """Returns the start that a prompt shares with a passage's state, unless they part before the passage ends."""
    stored = prompter.stored(passage)
    shared = tuple(os.path.commonprefix([stored, tuple(prompt[:-1])]))  # noqa: RUF071
    return shared if len(shared) >= len(stored) - len(prompter.later(f"\n\n{INSTRUCTION}")) else ()
