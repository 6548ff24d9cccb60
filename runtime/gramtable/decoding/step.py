"""A decoding step: the lookups for one forward pass of a model, the methods that use them, and what begins it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramtable.decoding.contexts import as_contexts
from gramtable.decoding.gate import gate_of, trust_in
from gramtable.decoding.matching import MISSES, cold_pages, match
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

Result = TypeVar("Result")

EVERY_POSITION = slice(None)
_FLOAT32 = np.dtype(np.float32)


class View(NamedTuple):
    """Hides or swaps parts of a table, for the controls of an evaluation. Each function keeps -1 as it is."""

    ids_by_order: Callable[[Array], Array] | None = None
    slots: Callable[[Array], Array] | None = None


WHOLE = View()


class Method:
    """One way of applying a table. A method overrides only the parts that it has."""

    reads_table = True  # in each forward pass

    def blocks(self, step: "Step") -> list[int]:
        """Lists the blocks that it will read, so that all the methods' go to the disk in one submission."""
        return []

    def correct(self, step: "Step", logits: Any) -> None:
        """Changes contiguous float32 logits in place: an array, or a tensor if they must stay in torch."""

    def hook_into(self, hooks: Any) -> None:
        """Asks an engine that has hooks for those that it needs."""


class Step:
    """Holds the lookups for some contexts. Each is done once: when it is prefetched, or else when first needed."""

    def __init__(
        self, table: "CalibratedTable", contexts: Array, kept: Array | slice, strengths: Array | None = None
    ) -> None:
        self.table, self.reader, self.contexts, self.kept = table, table.reader, contexts, kept
        self.kept_contexts = contexts if kept is EVERY_POSITION else contexts[kept]
        self.strengths = strengths
        self.results: dict[Any, Any] = {}  # of lookups, and what a method keeps for later in the step
        self._trust: Array | None = None
        self._ids: tuple[Array, Array] | None = None
        self._has_asked = self.reader.is_pinned_whole and not self.reader.passages  # then there is nothing to ask for

    def once(self, lookup: Callable[["Step"], Result]) -> Result:
        """Returns `lookup(step)`, which is computed only the first time. Methods share their work through it."""
        results = self.results
        result: Result = results[lookup] if lookup in results else results.setdefault(lookup, lookup(self))
        return result

    @property
    def trust(self) -> Array:
        """Computes the back-off gate for each context."""
        if self._trust is None:
            self._trust = trust_in(self.contexts, self.table.gate)
            if self.strengths is not None:
                self._trust *= self.strengths
        return self._trust

    @property
    def ids_by_length(self) -> Array:
        """Finds the phrases: `[i, n - 1]` is the ID of the last `n` tokens of context `i`, or -1."""
        return (self._ids or self._walk())[0]

    @property
    def ids_by_order(self) -> Array:
        """Gives each kept context the ID or -1 of one phrase of each order, and of the longest name beyond them."""
        return (self._ids or self._walk())[1]

    def _walk(self) -> tuple[Array, Array]:
        by_length, by_order = match(self.reader.index, self.contexts, self.table.misses)
        if self.kept is not EVERY_POSITION:
            by_order = by_order[self.kept]
        view = self.table.view.ids_by_order
        self._ids = by_length, view(by_order) if view else by_order
        return self._ids

    def prefetch_index(self) -> None:
        """Starts reading the index's pages, so that a later `prefetch` need not wait for them."""
        self.reader.tiers.disk.touch(cold_pages(self.reader.index, self.contexts, self.table.misses))

    def prefetch(self) -> None:
        """Finds the phrases, and starts reading their records."""
        if not self._has_asked and (blocks := self._blocks()):
            self.reader.tiers.prefetch(blocks)

    def _blocks(self) -> list[int]:
        self._has_asked, blocks = True, list[int]()
        for method in self.table.methods:
            blocks += method.blocks(self)
        return list(dict.fromkeys(blocks))

    def visit(self, blocks: list[int], visitor: Callable[..., Result], *arguments: Any) -> Result:
        """Does what `Tiers.visit` does, for blocks that a method has listed."""
        if not self._has_asked and len(self.table.methods) > 1:
            self.reader.tiers.gather(self._blocks())
        return self.reader.tiers.visit(blocks, visitor, *arguments)

    def read(self, blocks: list[int]) -> Array:
        """Copies blocks that a method has listed."""
        return self.visit(blocks, np.take, 0)

    def apply(self, logits: Any) -> None:
        """Corrects logits in place: an array or a tensor, with a row for each kept context."""
        if isinstance(logits, np.ndarray):
            rows = scores = logits if logits.dtype is _FLOAT32 and logits.flags.carray else logits.astype(_FLOAT32, "C")
        else:
            rows = logits.float().contiguous()
            scores = rows.numpy() if rows.is_cpu and not rows.requires_grad else rows
        if scores.ndim != 2:
            scores = scores.reshape(-1, scores.shape[-1])
        if scores.shape != (shape := (len(self.kept_contexts), self.table.vocab_size)):
            raise Error(f"This step is for logits of the shape {list(shape)}, not {list(scores.shape)}.")
        for method in self.table.methods:
            method.correct(self, scores)
        if rows is not logits:
            logits[...] = rows


class CalibratedTable:
    """A table with the `arrays` of one model's calibration, if it has any. It begins steps, which apply its `methods`.

    It keeps nothing of a sequence that could change a result, so sequences may come, go, be reordered and roll back.
    """

    def __init__(
        self,
        reader: PhraseReader,
        arrays: Mapping[str, Array],
        vocab_size: int,
        stop_tokens: Iterable[int] = (),
        *,
        back_off: bool = True,
        strength: float = 1.0,
        view: View = WHOLE,
    ) -> None:
        self.reader, self.arrays, self.vocab_size, self.view = reader, arrays, vocab_size, view
        self.strength, self.methods = strength, list[Method]()
        self.frequencies = _resized(arrays.get("frequencies"), vocab_size, 1 / vocab_size)
        self.bias = _resized(arrays.get("bias"), vocab_size, 0)
        affinity = arrays.get("affinity", ()) if back_off else ()
        self.gate = gate_of(affinity, strength, arrays.get("opening", 0))
        self.stop_tokens = np.array(sorted({token for token in stop_tokens if 0 <= token < vocab_size}), np.int64)
        self.misses = np.zeros(MISSES, np.uint64)

    def begin(
        self,
        contexts: Array | Sequence[Any],
        kept: Array | slice = EVERY_POSITION,
        *,
        prefetch: bool = True,
        strengths: Array | None = None,
    ) -> Step:
        """Finds the phrases that end each sequence of tokens, and starts their reads. The model computes meanwhile.

        `kept` picks the sequences that get logits. Without `prefetch` all of that waits until it is needed.
        `strengths` scale the table's own, one for each sequence.
        """
        step = Step(self, as_contexts(contexts), kept, strengths)
        if prefetch:
            step.prefetch()
        return step


def _resized(values: Array | None, size: int, filler: float) -> Array:
    """Fits values to the vocabulary, which an engine may have padded, or cut the padding off."""
    resized = np.full(size, filler, np.float32)
    if values is not None:
        resized[: values.size] = values.ravel()[:size]
    return resized
