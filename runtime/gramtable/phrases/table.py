"""The public face of an open table."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gramtable.answering.grounding import Grounding, ground
from gramtable.answering.messages import Message
from gramtable.phrases.index import longest_of
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import Passage
from gramtable.retrieval.search import By, Searcher, SearchModels
from gramtable.storage.handle import Handle, reader_of
from gramtable.storage.locations import address_of
from gramtable.storage.reader import Resources
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.phrases import Phrase


class NoSuchPhrase(Error, IndexError):
    """An ID is outside the table."""


class Table(Handle[PhraseReader]):
    """Phrases numbered by falling count. Made by `gramtable.open`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        dram: int | str,
        gpu: int | str,
        poll: bool = False,
        models: SearchModels = SearchModels(),  # noqa: B008
    ) -> None:
        self._resources, self._models = Resources.parse(dram, gpu, poll), models
        self._searcher: Searcher | None = None
        self._open(PhraseReader, path, self._resources)
        self._address = address_of(path) or str(self._path.absolute())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the table's place and budgets, so that another process opens it for itself."""
        return reopened, (self._address, self._resources, reader_of(self).manifest.fingerprint, self._models)

    def __len__(self) -> int:
        return reader_of(self).manifest.entries

    def find(self, token_ids: ArrayLike) -> int | None:
        """Returns the ID of the phrase with exactly these tokens."""
        tokens, index = _integers(token_ids, "token IDs"), reader_of(self).index
        if not 0 < len(tokens) <= index.longest:
            return None
        found = int(index.matches(tokens, np.array([len(tokens) - 1]))[0, len(tokens) - 1])
        return found if found >= 0 else None

    def match(self, token_ids: ArrayLike) -> Array:
        """Returns the ID of the longest phrase that ends at each position, or -1."""
        tokens = _integers(token_ids, "token IDs")
        return longest_of(reader_of(self).index.matches(tokens, np.arange(len(tokens))))

    def phrase(self, phrase_id: int) -> Phrase:
        return reader_of(self).phrase(int(self._ids([phrase_id], lowest=0)[0]))

    def continuations(self, phrase_id: int) -> tuple[Array, Array]:
        """Returns the 32 tokens that most often follow the phrase, and their counts. Ties go to the lower token."""
        found = reader_of(self).continuations(self._ids([phrase_id], lowest=0))
        return found.tokens, found.counts

    def vectors(self, ids: ArrayLike) -> Array:
        """Returns `[n, dim]` float32, with zeros for a phrase that has no vector and for -1."""
        return reader_of(self).vectors(self._ids(ids))

    def has_vector(self, ids: ArrayLike) -> Array:
        return reader_of(self).slot_map.slots(self._ids(ids)) >= 0

    def prefetch(self, ids: ArrayLike) -> None:
        """Starts reading these phrases' continuations and vectors, and returns at once."""
        reader_of(self).prefetch(self._ids(ids))

    def search(self, text: str, k: int = 3, under: str | None = None, by: By = "words") -> list[Passage]:
        """Returns up to `k` passages, the best first, of those whose `source` starts with `under`.

        `by` is "words" for BM25, "meaning" for the passages' vectors, "both", or "reranked" for a cross-encoder too.
        """
        return searcher_of(self).search(text, k, under, by).passages

    def ground(
        self,
        messages: Sequence[Message],
        k: int | None = None,
        under: str | None = None,
        *,
        fits: Callable[[list[Message]], bool] | None = None,
        strict: bool = False,
    ) -> Grounding:
        """Adds the passages that a conversation's last question needs, or leaves the messages as they are if none fits.

        It adds as few as will do, or else `k`. `fits` tells whether the model's context has room for some messages.
        With `strict`, a passage has to fit the question more surely.
        """
        return ground(searcher_of(self), messages, k, under, fits, strict)

    def close(self) -> None:
        self._searcher = None
        super().close()

    def __repr__(self) -> str:
        return f"<gramtable.Table {self._path}: {f'{len(self):,} phrases' if self._opened else 'closed'}>"

    def _ids(self, values: Any, lowest: int = -1) -> Array:
        ids = _integers(values, "phrase IDs")
        outside = ids[(ids < lowest) | (ids >= len(self))]
        if len(outside):
            raise NoSuchPhrase(f"{self._path} has no phrase {outside[0]}: its IDs run from 0 to {len(self) - 1}.")
        return ids


def searcher_of(table: Table) -> Searcher:
    reader = reader_of(table).require_passages()
    table._searcher = table._searcher or Searcher(reader, table._models)
    return table._searcher


def reopened(
    address: str,
    resources: Resources,
    fingerprint: str | None = None,
    models: SearchModels = SearchModels(),  # noqa: B008
) -> Table:
    """Opens a table that was pickled. With its `fingerprint`, refuses one whose phrases have been numbered anew."""
    try:
        table = Table(address, dram=resources.dram_bytes, gpu=resources.gpu_bytes, poll=resources.poll, models=models)
    except Error as error:
        raise type(error)(
            f"A pickled table is only its path, so this process needs it at {address}. {error}"
        ) from error
    if fingerprint not in (None, reader_of(table).manifest.fingerprint):
        table.close()
        raise Error(f"{address} has been rebuilt since this table was opened. Open it anew with gramtable.open.")
    return table


def _integers(values: Any, what: str) -> Array:
    array = np.atleast_1d(values.cpu() if hasattr(values, "cpu") else values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Error(f"Expected one sequence of integer {what}, and got {array.dtype} of shape {array.shape}.")
    return array.astype(np.int64, copy=False)
