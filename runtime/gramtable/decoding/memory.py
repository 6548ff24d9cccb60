"""A table together with what one model has been calibrated to do with it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from gramtable.decoding.scorer import cautious_weights, corrector_of
from gramtable.engines.transformers.options import Methods
from gramtable.phrases.reader import PhraseReader
from gramtable.phrases.table import Table
from gramtable.storage.device import DeviceTier, device_tier
from gramtable.storage.handle import reader_of
from gramtable_schemas.arrays import Array


class View(NamedTuple):
    """Hides or swaps parts of a table, for the controls of an evaluation. Each function keeps -1 as it is."""

    experts: Callable[[Array], Array] = np.asarray
    slots: Callable[[Array], Array] = np.asarray


WHOLE = View()


class Head(NamedTuple):
    """What a memory must know of the logits that it corrects."""

    vocab_size: int
    device: torch.device
    stop_tokens: list[int]


class Memory:
    """A part is None if it is not asked for, or if calibration found no use for it."""

    def __init__(
        self, table: Table, arrays: Mapping[str, Array], methods: Methods, head: Head, view: View = WHOLE
    ) -> None:
        self._table, self._device, self.methods, self.view = table, head.device, methods, view
        self.depths: dict[bytes, int] = {}  # of the latest step's walks in the index
        self.frequencies = _resized(arrays.get("frequencies"), head.vocab_size, 1 / head.vocab_size)
        self.affinity = arrays.get("affinity") if methods.back_off else None
        self.corrector = self.projection = self.embedding_map = None
        if methods.continuations:
            weights = arrays.get("scorer", cautious_weights(self.reader.index.max_order))
            bias = _resized(arrays.get("bias"), head.vocab_size, 0)
            self.corrector = corrector_of(weights, bias, head.stop_tokens, head.device)
        if methods.vectors and "projection" in arrays and (strength := arrays["strengths"][int(methods.continuations)]):
            self.projection = self._upload(strength * arrays["projection"])
        if methods.tf_engram:
            self.embedding_map = self._upload(arrays["embedding_map"])
        _ = self.device_tier  # now, so that no step waits for it to be filled

    def _upload(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    @property
    def reader(self) -> PhraseReader:
        return reader_of(self._table)

    @property
    def device_tier(self) -> DeviceTier | None:
        """The table holds it, so that closing the table frees the device."""
        is_used = self.projection is not None or self.embedding_map is not None
        store = self.reader.vector_store
        return device_tier(self.reader, store, self._device, len(store)) if is_used and store else None


def _resized(values: Array | None, size: int, filler: float) -> Array:
    """An engine may pad the vocabulary, or cut its padding off."""
    resized = np.full(size, filler, np.float32)
    if values is not None:
        resized[: len(values)] = values[:size]
    return resized
