"""The method that corrects the logits by what has followed the matching phrases."""

from typing import Any

import numpy as np

from gramtable.decoding.evidence import continuation_blocks, gather_evidence
from gramtable.decoding.memory import Memory
from gramtable.decoding.scorer import cautious_weights, correct_logits, weight_rows
from gramtable.decoding.step import Method, Step
from gramtable_schemas.errors import Error, damaged


class Continuations(Method):
    def __init__(self, memory: Memory) -> None:
        max_order, weights = memory.reader.index.max_order, memory.arrays.get("scorer")
        self._weights = cautious_weights(max_order) if weights is None else np.ascontiguousarray(weights, np.float32)
        if self._weights.shape[:-1] != (weight_rows(max_order),):
            raise damaged(memory.reader.path, "its calibration's scorer is for other orders than its index has")
        self._device_scorers: dict[Any, Any] = {}

    def blocks(self, step: Step) -> list[int]:
        return list(step.once(continuation_blocks).tolist())

    def correct(self, step: Step, logits: Any) -> None:
        memory, evidence, trust = step.memory, step.once(gather_evidence), step.kept_trust
        if logits.shape != (shape := (len(trust), memory.vocab_size)):
            raise Error(f"This step is for logits of the shape {list(shape)}, not {list(logits.shape)}.")
        if isinstance(logits, np.ndarray):
            positions, tokens, _, features, ceilings = evidence
            correct_logits(
                logits, trust, positions, tokens, features, ceilings, memory.bias, self._weights, memory.stop_tokens
            )
            return
        if (device := logits.device) not in self._device_scorers:
            from gramtable.decoding.device import DeviceScorer

            self._device_scorers[device] = DeviceScorer(memory.bias, self._weights, memory.stop_tokens, device)
        self._device_scorers[device].correct(logits, trust, evidence)
