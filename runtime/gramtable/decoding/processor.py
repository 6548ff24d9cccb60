"""The continuations as a plain logits processor, for engines that allow no hooks."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gramtable.decoding.context import CONTEXT_TOKENS
from gramtable.decoding.memory import Head, Memory
from gramtable.decoding.step import Positions, Step
from gramtable.engines.transformers.options import Methods
from gramtable.phrases.reader import PhraseReader
from gramtable.phrases.table import Table
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable.storage.handle import reader_of
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import BOUNDARY


class ContinuationsProcessor:
    """It keeps nothing of a sequence between calls, so rows may come, go and be reordered."""

    def __init__(self, table: Table, model: str | None, back_off: bool, pad_token_id: int | None) -> None:
        if not isinstance(table, Table):
            raise Error(f"gramtable.logits_processor takes a table from gramtable.open, not {type(table).__name__}.")
        reader = reader_of(table)
        calibration = _calibration_named(model or reader.tokenizer.model, reader)
        added = plain_tokenizer(reader.tokenizer_json()).get_added_tokens_decoder()
        self._special = [token for token, definition in added.items() if definition.special]
        self._least_size = max(set(range(reader.tokenizer.vocab_size)) - added.keys()) + 1
        self._table, self._arrays = table, calibration.arrays if calibration else {}
        self._methods, self._padding = Methods(continuations=True, back_off=back_off), pad_token_id
        self._memories: dict[tuple[int, torch.device], Memory] = {}

    def __call__(self, token_ids: Any, logits: Any) -> Any:
        """For one sequence, `[tokens]` and `[vocabulary]`, or for a batch of them. Returns logits of the same type."""
        scores = logits.clone() if isinstance(logits, torch.Tensor) else torch.tensor(np.asarray(logits))
        history = np.asarray(token_ids.cpu() if isinstance(token_ids, torch.Tensor) else token_ids, np.int64)
        if scores.ndim not in (1, 2) or history.shape[:-1] != scores.shape[:-1] or history.ndim != scores.ndim:
            raise Error(
                "The processor takes tokens [n] and logits [vocabulary], or [batch, n] and [batch, vocabulary], not "
                f"{list(history.shape)} and {list(scores.shape)}."
            )
        if history.size:
            tokens = np.atleast_2d(history)[:, -CONTEXT_TOKENS:]
            tokens = np.where(tokens == self._padding, BOUNDARY, tokens)
            step = Step(self._memory(scores), Positions(tokens, 1, np.arange(len(tokens)), None))
            scores = step.add_continuations(scores)
        return scores if isinstance(logits, torch.Tensor) else scores.numpy()

    def _memory(self, scores: torch.Tensor) -> Memory:
        size, device = key = scores.shape[-1], scores.device
        if key not in self._memories:
            if size < self._least_size:
                raise Error(f"The logits are for {size:,} tokens, and the table's tokenizer has {self._least_size:,}.")
            self._memories[key] = Memory(self._table, self._arrays, self._methods, Head(size, device, self._special))
        return self._memories[key]


def _calibration_named(name: str, reader: PhraseReader) -> Calibration | None:
    """A folder is calibrated under its absolute path."""
    calibrations = reader.generation.calibrations()
    named = [found for found in calibrations if found.model in (name, str(Path(name).resolve()))]
    if not named:
        others = ", ".join(found.model for found in calibrations) or "no model"
        warnings.warn(
            f"{reader.path} is not calibrated for '{name}' (but for: {others}), so it uses cautious default gates. "
            f"For the full gain run: gramtable calibrate {reader.path} --model {name}",
            stacklevel=4,
        )
    elif len(named) > 1:
        warnings.warn(
            f"{reader.path} is calibrated for {len(named)} sets of weights named '{name}', and the processor may take "
            f"the wrong one. Keep only the newest .calibration file for that model in {reader.generation.folder}.",
            stacklevel=4,
        )
    return named[0] if named else None
