"""The continuations and recall as a plain logits processor, for engines that allow no hooks."""

import sys
from typing import Any

import numpy as np

from gramtable.decoding.calibrations import added_tokens, calibrated_table, calibration_named
from gramtable.decoding.contexts import CONTEXT_TOKENS, as_contexts
from gramtable.decoding.step import EVERY_POSITION, CalibratedTable, Step
from gramtable.methods import Access, checked_strength, chosen_methods
from gramtable.phrases.reader import PhraseReader, reopened
from gramtable.storage.reader import Resources
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import BOUNDARY

_LISTS = (list, tuple)


class ContinuationsProcessor:
    """Maps the tokens so far and the logits to new logits. Between calls, rows may come, go and be reordered."""

    def __init__(
        self, reader: PhraseReader, model: str | None, back_off: bool, pad_token_id: int | None, strength: float
    ) -> None:
        self._calibration, added = calibration_named(model, reader), added_tokens(reader)
        self._special = [token for token, is_special in added.items() if is_special]
        self._least_size = max(set(range(reader.tokenizer.vocab_size)) - added.keys()) + 1
        self._methods = set(chosen_methods(None, Access.LOGITS, bool(reader.passages)))
        self._methods -= set() if back_off else {"back_off"}
        self._reader, self._padding, self._strength = reader, pad_token_id, checked_strength(strength)
        self._settings = model, back_off, pad_token_id, strength
        self._by_size: dict[int, CalibratedTable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the table's place and the settings. It holds no phrase IDs, so a rebuilt table serves as well."""
        return _reopened, (self._reader.address, self._reader.resources, *self._settings)

    def __call__(self, token_ids: Any, logits: Any) -> Any:
        """Takes one sequence and `[vocabulary]` logits, or a batch of each. Returns a tensor for a tensor."""
        # Through NumPy where that can be done: when the CPU's caches are cold, torch's own copy takes twice as long.
        if is_shared := getattr(logits, "is_cpu", False) and logits.element_size() == 4 and not logits.requires_grad:
            scores = logits.numpy().copy()
        else:
            scores = logits.clone() if hasattr(logits, "is_cpu") else np.array(logits, order="C")
        contexts, empty = _contexts_of(token_ids, scores.shape)
        if len(empty) < len(contexts):
            if self._padding is not None:
                self._mask_padding(contexts)
            table = self._by_size.get(size := scores.shape[-1]) or self._for_size(size)
            Step(table, contexts, EVERY_POSITION).apply(scores)
            for row in empty:  # no token tells whether the table applies there
                scores[row] = logits[row]
        return sys.modules["torch"].from_numpy(scores) if is_shared else scores

    def _mask_padding(self, contexts: Array) -> None:
        """Masks only what leads a row, because many chat models pad with the token that ends a turn."""
        contexts[np.logical_and.accumulate((contexts == self._padding) | (contexts == BOUNDARY), axis=1)] = BOUNDARY

    def _for_size(self, size: int) -> CalibratedTable:
        if size < self._least_size:
            raise Error(f"The logits are for {size:,} tokens, and the table's tokenizer has {self._least_size:,}.")
        table = calibrated_table(self._reader, self._calibration, size, self._special, self._methods, self._strength)
        return self._by_size.setdefault(size, table)


def _reopened(address: str, resources: Resources, *settings: Any) -> ContinuationsProcessor:
    return ContinuationsProcessor(reopened(address, resources), *settings)


def _contexts_of(token_ids: Any, logits_shape: tuple[int, ...]) -> tuple[Array, list[int]]:
    """Checks the tokens against the logits, and returns their contexts and the rows that have no token."""
    if len(logits_shape) == 2 and isinstance(token_ids, _LISTS):
        rows = list(map(_latest, token_ids))
        if len(rows) == logits_shape[0] and all(row.ndim == 1 for row in rows):
            return as_contexts(rows), [number for number, row in enumerate(rows) if not len(row)]
    else:
        tokens = _latest(token_ids)
        if tokens.ndim == len(logits_shape) in (1, 2) and tokens.shape[:-1] == logits_shape[:-1]:
            contexts = as_contexts(tokens if tokens.ndim == 2 else tokens[None])
            return contexts, [] if tokens.size else list(range(len(contexts)))
    given = f"a sequence of {len(token_ids)}" if isinstance(token_ids, _LISTS) else list(np.shape(token_ids))
    raise Error(
        "The processor takes tokens [n] and logits [vocabulary], or a row of tokens for each row of logits "
        f"[batch, vocabulary], not {given} and {list(logits_shape)}."
    )


def _latest(tokens: Any) -> Array:
    """Returns a sequence or its end, or those of each row, as an array. The time does not grow with the sequence."""
    if isinstance(tokens, _LISTS):
        return np.array(tokens[-CONTEXT_TOKENS:], np.int64)
    if hasattr(tokens, "is_cpu"):
        tokens = tokens.numpy() if tokens.is_cpu else tokens[..., -CONTEXT_TOKENS:].cpu().numpy()
    return tokens if type(tokens) is np.ndarray else np.asarray(tokens)
