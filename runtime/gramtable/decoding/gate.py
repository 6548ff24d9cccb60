"""The back-off gate: how far the table is trusted, by how well the latest tokens fit its corpus."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gramtable.decoding.compiling import Gate, Ints2D, kernel
from gramtable_schemas.arrays import Array

AFFINITY_UNIT = 1 / 256  # affinities are integers, so that their sum does not depend on its order
_TRUST_TOKENS = 64
_OPENING_LOG_ODDS = 1.0


def gate_of(affinity: ArrayLike, strength: float = 1.0, opening: ArrayLike = 0) -> Gate:
    """`affinity` is what each token adds to the gate's log odds. With none, the table is trusted everywhere.

    Its last value is for no token. The kernel finds `opening` there, which is always added.
    """
    steps = np.ravel(affinity).astype(np.int16)
    steps[-1:] = np.sum(opening)
    return steps, float(strength)


@kernel
def trust_in(contexts: Ints2D, gate: Gate) -> Array:
    """Computes the gate for each context, times the strength."""
    affinity, strength = gate
    trust = np.full(len(contexts), strength, np.float32)
    for position in range(len(contexts) if len(affinity) else 0):
        total = int(affinity[-1])
        for token in contexts[position, -_TRUST_TOKENS:]:
            if 0 <= token < len(affinity) - 1:
                total += affinity[token]
        trust[position] = strength / (1 + math.exp(-_OPENING_LOG_ODDS - AFFINITY_UNIT * total))
    return trust
