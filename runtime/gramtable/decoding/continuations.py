"""The method that corrects the logits by what has followed the matching phrases."""

from typing import Any

import numpy as np

from gramtable.decoding.compiling import (
    Bytes2D,
    Floats,
    Floats2D,
    Gate,
    Ints,
    Ints2D,
    Layout,
    Malformed,
    WritableFloats2D,
    WritableHashes,
    kernel,
)
from gramtable.decoding.evidence import blocks_of, compute_evidence, continuation_blocks, gather_evidence
from gramtable.decoding.gate import trust_in
from gramtable.decoding.matching import match_contexts
from gramtable.decoding.scorer import cautious_weights, correct_logits, weight_rows
from gramtable.decoding.step import WHOLE, CalibratedTable, Method, Step
from gramtable_schemas.errors import damaged


class Continuations(Method):
    def __init__(self, table: CalibratedTable) -> None:
        max_order, weights = table.reader.index.max_order, table.arrays.get("scorer")
        self._weights = cautious_weights(max_order) if weights is None else np.ascontiguousarray(weights, np.float32)
        if self._weights.shape[:-1] != (weight_rows(max_order),):
            raise damaged(table.reader.path, "its calibration's scorer is for other orders than its index has")
        self._model = table.gate, table.frequencies, table.bias, self._weights, table.stop_tokens
        self._device_scorers: dict[Any, Any] = {}

    def blocks(self, step: Step) -> list[int]:
        return [] if step.reader.is_pinned_whole else list(step.once(continuation_blocks).tolist())

    def correct(self, step: Step, logits: Any) -> None:
        table, reader, contexts = step.table, step.reader, step.kept_contexts
        if not isinstance(logits, np.ndarray):
            self._correct_on_device(step, logits)
        elif reader.is_pinned_whole and table.view is WHOLE and step.strengths is None:
            store = reader.pinned_stores[0], reader.continuation_store.record_offsets
            _mapped = reader.index.open_shards()
            try:
                hits = _correct_at_once(logits, contexts, table.misses, *self._model, *store, reader.index.layout)
            except Malformed as error:
                raise damaged(reader.path, str(error)) from None
            reader.tiers.count_hits("dram", hits)
        else:
            positions, tokens, _, features, ceilings = step.once(gather_evidence)
            candidates = step.trust[step.kept], positions, tokens, features, ceilings
            correct_logits(logits, *candidates, table.bias, self._weights, table.stop_tokens)

    def _correct_on_device(self, step: Step, logits: Any) -> None:
        if (device := logits.device) not in self._device_scorers:
            from gramtable.decoding.device import DeviceScorer

            table = step.table
            self._device_scorers[device] = DeviceScorer(table.bias, self._weights, table.stop_tokens, device)
        self._device_scorers[device].correct(logits, step.trust[step.kept], step.once(gather_evidence))


@kernel
def _correct_at_once(
    logits: WritableFloats2D,
    contexts: Ints2D,
    misses: WritableHashes,
    gate: Gate,
    frequencies: Floats,
    bias: Floats,
    weights: Floats2D,
    stop_tokens: Ints,
    blocks: Bytes2D,
    record_offsets: Ints,
    layout: Layout,
) -> int:
    """Runs the whole step on a store that is all in DRAM, so that no books are kept. Counts the blocks that it read."""
    trust, by_order = trust_in(contexts, gate), match_contexts(contexts, misses, layout)[1]
    numbers = blocks_of(by_order, record_offsets, 0)
    positions, tokens, _, features, ceilings = compute_evidence(
        blocks, numbers, numbers, record_offsets, 0, by_order, contexts, trust, frequencies, bias
    )
    correct_logits(logits, trust, positions, tokens, features, ceilings, bias, weights, stop_tokens)
    return len(numbers)
