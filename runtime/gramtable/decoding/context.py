"""What the latest tokens say: how far to trust the table, and which tokens would only repeat them."""

import numpy as np

from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

CONTEXT_TOKENS = 128
AFFINITY_UNIT = 1 / 256  # affinities are integers, so that their sum does not depend on its order
_TRUST_TOKENS = 64
_OPENING_LOG_ODDS = 1.0
_DISTANCES = np.arange(CONTEXT_TOKENS)[::-1]


def contexts_of(tokens: Array, ends: Array, ages: Array | None = None) -> Array:
    """A row of the latest tokens for each of the `ends`, padded with boundaries beyond its age in its document."""
    is_text = (ends if ages is None else ages)[:, None] >= _DISTANCES
    return np.where(is_text, tokens.take(ends[:, None] - _DISTANCES, mode="clip"), BOUNDARY)


def trust_in(contexts: Array, affinity: Array) -> Array:
    """The gate that backs off. `affinity` is what each token adds to the log odds, and ends in a 0 for padding."""
    sums = affinity.take(np.minimum(contexts[:, -_TRUST_TOKENS:], len(affinity) - 1)).sum(1)
    trust: Array = (1 / (1 + np.exp(-_OPENING_LOG_ODDS - AFFINITY_UNIT * sums))).astype(np.float32)
    return trust


def repeating(contexts: Array, positions: Array, tokens: Array) -> Array:
    """Whether each token would end a run of three that its position's context already has."""
    rows, columns = ((contexts[:, :-2] == contexts[:, -2:-1]) & (contexts[:, 1:-1] == contexts[:, -1:])).nonzero()
    if not len(rows):
        return np.zeros(len(tokens), bool)
    seen, asked = np.sort(rows << 32 | contexts[rows, columns + 2]), positions << 32 | tokens
    is_seen: Array = seen.take(seen.searchsorted(asked), mode="clip") == asked
    return is_seen
