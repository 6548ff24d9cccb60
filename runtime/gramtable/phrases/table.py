"""The public face of an open table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gramtable.answering.grounding import Grounding, ground
from gramtable.answering.messages import Message
from gramtable.phrases.index import longest_of
from gramtable.phrases.reader import PhraseReader, reopened
from gramtable.retrieval.passages import Passage
from gramtable.retrieval.search import By
from gramtable.storage.reader import Handle, Resources
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.phrases import Phrase


class NoSuchPhrase(Error, IndexError):
    """An ID is outside the table."""


class Table(Handle[PhraseReader]):
    """Phrases numbered by falling count. Made by `gramtable.open`."""

    def __init__(self, reader: PhraseReader) -> None:
        self.reader = reader

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the table's place and budgets, so that another process opens it for itself."""
        return _unpickled, (self.reader.address, self.reader.resources, self.reader.manifest.fingerprint)

    def __len__(self) -> int:
        return self.reader.manifest.entries

    def find(self, token_ids: ArrayLike) -> int | None:
        """Returns the ID of the phrase with exactly these tokens."""
        tokens, index = _integers(token_ids, "token IDs"), self.reader.index
        if not 0 < len(tokens) <= index.longest:
            return None
        found = int(index.matches(tokens, np.array([len(tokens) - 1]))[0, len(tokens) - 1])
        return found if found >= 0 else None

    def match(self, token_ids: ArrayLike) -> Array:
        """Returns the ID of the longest phrase that ends at each position, or -1."""
        tokens = _integers(token_ids, "token IDs")
        return longest_of(self.reader.index.matches(tokens, np.arange(len(tokens))))

    def phrase(self, phrase_id: int) -> Phrase:
        return self.reader.phrase(int(self._ids([phrase_id], lowest=0)[0]))

    def continuations(self, phrase_id: int) -> tuple[Array, Array]:
        """Returns the 32 tokens that most often follow the phrase, and their counts. Ties go to the lower token."""
        found = self.reader.continuations(self._ids([phrase_id], lowest=0))
        return found.tokens, found.counts

    def vectors(self, ids: ArrayLike) -> Array:
        """Returns `[n, dim]` float32, with zeros for a phrase that has no vector and for -1."""
        return self.reader.vectors(self._ids(ids))

    def has_vector(self, ids: ArrayLike) -> Array:
        return self.reader.slot_map.slots(self._ids(ids)) >= 0

    def prefetch(self, ids: ArrayLike) -> None:
        """Starts reading these phrases' continuations and vectors, and returns at once."""
        self.reader.prefetch(self._ids(ids))

    def search(self, text: str, k: int = 3, under: str | None = None, by: By = "words") -> list[Passage]:
        """Returns up to `k` passages, the best first, of those whose `source` starts with `under`.

        `by` is "words" for BM25, "meaning" for the passages' vectors, "both", or "reranked" for a cross-encoder too.
        """
        return self.reader.searcher.search(text, k, under, by).passages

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
        return ground(self.reader.searcher, messages, k, under, fits, strict)

    def __repr__(self) -> str:
        size = "closed" if self.reader.is_closed else f"{len(self):,} phrases"
        return f"<gramtable.Table {self.reader.path}: {size}>"

    def _ids(self, values: Any, lowest: int = -1) -> Array:
        ids = _integers(values, "phrase IDs")
        outside = ids[(ids < lowest) | (ids >= len(self))]
        if len(outside):
            raise NoSuchPhrase(f"{self.reader.path} has no phrase {outside[0]}: its IDs run from 0 to {len(self) - 1}.")
        return ids


def _unpickled(address: str, resources: Resources, fingerprint: str) -> Table:
    """Refuses a table whose phrases have been numbered anew."""
    if (reader := reopened(address, resources)).manifest.fingerprint != fingerprint:
        reader.close()
        raise Error(f"{address} has been rebuilt since this table was opened. Open it anew with gramtable.open.")
    return Table(reader)


def _integers(values: Any, what: str) -> Array:
    array = np.atleast_1d(values.cpu() if hasattr(values, "cpu") else values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Error(f"Expected one sequence of integer {what}, and got {array.dtype} of shape {array.shape}.")
    return array.astype(np.int64, copy=False)
