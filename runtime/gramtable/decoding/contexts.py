"""Contexts: for each position its latest tokens, as a row that is padded on the left with boundaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

CONTEXT_TOKENS = 128
_INT64 = np.dtype(np.int64)
_DISTANCES = np.arange(CONTEXT_TOKENS)[::-1]


def as_contexts(sequences: Array | Sequence[Any]) -> Array:
    """Copies the latest tokens of sequences of any lengths."""
    if isinstance(sequences, np.ndarray) and sequences.ndim == 2:
        latest = sequences[:, -CONTEXT_TOKENS:]
        return latest.copy() if latest.dtype is _INT64 else latest.astype(_INT64, "C")
    contexts = np.full((len(sequences), CONTEXT_TOKENS), BOUNDARY)
    for context, tokens in zip(contexts, sequences, strict=True):
        context[max(0, CONTEXT_TOKENS - len(tokens)) :] = tokens[-CONTEXT_TOKENS:]
    return contexts


def contexts_at(tokens: Array, ends: Array, position_ids: Array | None = None) -> Array:
    """Returns the contexts that end at these places in `tokens`. None reaches back past its own position 0."""
    is_text = (ends if position_ids is None else position_ids)[:, None] >= _DISTANCES
    return np.where(is_text, tokens.take(ends[:, None] - _DISTANCES, mode="clip"), np.int64(BOUNDARY))
