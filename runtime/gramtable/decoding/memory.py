"""A table together with what one model has been calibrated to do with it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gramtable.decoding.contexts import as_contexts
from gramtable.decoding.gate import gate_of
from gramtable.decoding.matching import MISSES
from gramtable.decoding.step import EVERY_POSITION, Method, Step
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error


class View(NamedTuple):
    """Hides or swaps parts of a table, for the controls of an evaluation. Each function keeps -1 as it is."""

    ids_by_order: Callable[[Array], Array] | None = None
    slots: Callable[[Array], Array] | None = None


WHOLE = View()
_MOST_STRENGTH = 3  # far above it, probabilities overflow


class Memory:
    """Begins steps for a model with this vocabulary. Add the `methods` that they apply before the first.

    It keeps nothing of a sequence that could change a result, so sequences may come, go, be reordered and roll back.
    """

    def __init__(
        self,
        reader: Callable[[], PhraseReader],
        arrays: Mapping[str, Array],
        vocab_size: int,
        stop_tokens: Iterable[int] = (),
        *,
        back_off: bool = True,
        strength: float = 1.0,
        view: View = WHOLE,
    ) -> None:
        # `reader` is asked at each step, so that closing a table frees it. `arrays` are a calibration's, or empty.
        self.open_reader, self.arrays, self.vocab_size, self.view = reader, arrays, vocab_size, view
        self.strength, self.methods = strength, list[Method]()
        self.frequencies = _resized(arrays.get("frequencies"), vocab_size, 1 / vocab_size)
        self.bias = _resized(arrays.get("bias"), vocab_size, 0)
        affinity = arrays.get("affinity", ()) if back_off else ()
        self.gate = gate_of(affinity, strength, arrays.get("opening", 0))
        self.stop_tokens = np.array(sorted({token for token in stop_tokens if 0 <= token < vocab_size}), np.int64)
        self.misses = np.zeros(MISSES, np.uint64)

    @property
    def reader(self) -> PhraseReader:
        return self.open_reader()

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
        `strengths` scale the memory's own, one for each sequence.
        """
        step = Step(self, as_contexts(contexts), kept, strengths)
        if prefetch:
            step.prefetch()
        return step


def checked_strength(strength: float) -> float:
    if not isinstance(strength, Real) or not 0 <= strength <= _MOST_STRENGTH:
        raise Error(f"strength must be a number from 0 to {_MOST_STRENGTH}, not {strength!r}. 0 is the bare model.")
    return float(strength)


def _resized(values: Array | None, size: int, filler: float) -> Array:
    """Fits values to the vocabulary, which an engine may have padded, or cut the padding off."""
    resized = np.full(size, filler, np.float32)
    if values is not None:
        resized[: values.size] = values.ravel()[:size]
    return resized
