"""The back-off gate: how far the table is trusted, by how well the latest tokens fit its corpus."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gramtable.decoding.compiling import Bytes, Gate, Ints, Ints2D, kernel
from gramtable_schemas.arrays import Array

AFFINITY_UNIT = 1 / 256  # affinities are integers, so that their sum does not depend on its order
_TRUST_TOKENS = 64
_OPENING_LOG_ODDS = 1.0
_TEXT, _LINE_BREAK, _SPECIAL = range(3)
_ROLE_TOKENS = 4  # the most that a role such as "assistant" takes, with its line break


def gate_of(
    affinity: ArrayLike, spellings: Sequence[bytes] = (), strength: float = 1.0, opening: ArrayLike = 0
) -> Gate:
    """`affinity` is what each token adds to the gate's log odds. With none, the table is trusted everywhere.

    Its last value is for no token. The kernel finds `opening` there, which is always added.
    With the tokens' `spellings`, a chat's template and earlier turns count for nothing.
    """
    kinds = [_LINE_BREAK if b"\n" in spelling else _TEXT if spelling else _SPECIAL for spelling in spellings]
    steps = np.ravel(affinity).astype(np.int16)
    steps[-1:] = np.sum(opening)
    return steps, np.array(kinds, np.uint8), float(strength)


@kernel
def _kind_of(token: int, kinds: Bytes) -> int:
    if token < 0 or not len(kinds):
        return _TEXT
    return kinds[token] if token < len(kinds) else _SPECIAL


@kernel
def _role_length(turn: Ints, kinds: Bytes, is_closed: int) -> int:
    """Counts the tokens at the start of a turn that only name its role."""
    for place in range(min(len(turn), _ROLE_TOKENS)):
        if _kind_of(turn[place], kinds) == _LINE_BREAK:
            return place + 1
    return len(turn) if is_closed and len(turn) < _ROLE_TOKENS - 1 else 0


@kernel
def trust_in(contexts: Ints2D, gate: Gate) -> Array:
    """Computes the gate for each context, times the strength. Only the last turn and the one before it count."""
    affinity, kinds, strength = gate
    trust = np.full(len(contexts), strength, np.float32)
    for position in range(len(contexts) if len(affinity) else 0):
        tokens, total = contexts[position, -_TRUST_TOKENS:], int(affinity[-1])
        stop = len(tokens)
        for place in range(len(tokens) - 1, -2, -1):
            if place >= 0 and _kind_of(tokens[place], kinds) != _SPECIAL:
                continue
            turn, is_closed = tokens[place + 1 : stop], stop < len(tokens)
            text = turn[_role_length(turn, kinds, is_closed) if place >= 0 else 0 :]
            for token in text:
                if 0 <= token < len(affinity) - 1:
                    total += affinity[token]
            if is_closed and len(text):
                break
            stop = place
        trust[position] = strength / (1 + math.exp(-_OPENING_LOG_ODDS - AFFINITY_UNIT * total))
    return trust
