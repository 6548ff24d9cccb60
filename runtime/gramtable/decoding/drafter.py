"""Proposes the next few tokens from the table, for a model to check in one step."""

from collections.abc import Sequence

from gramtable.decoding.evidence import gather_evidence
from gramtable.decoding.memory import Memory

MOST_DRAFTED = 7
# The model accepts a token about as often as the table's estimate to this power.
_EXPONENT, _EXPONENT_WITH_MEMORY = 1.15, 0.6
_LEAST_CHANCE = 0.05


def draft(memory: Memory, history: Sequence[int], most: int, least_gain: float, is_corrected: bool) -> list[int]:
    """Returns the table's likeliest tokens, or none unless `least_gain` of them are expected to be accepted.

    `is_corrected` says whether the continuations also correct the model that checks them.
    """
    exponent, step = _EXPONENT_WITH_MEMORY if is_corrected else _EXPONENT, memory.begin([history], prefetch=False)
    drafted, chance, expected = list[int](), min(float(step.trust[0]), 1), 0.0
    while len(drafted) < most and expected + chance * (most - len(drafted)) >= least_gain:
        evidence = gather_evidence(step)
        chance *= evidence.estimates.max(initial=0) ** exponent
        if chance < _LEAST_CHANCE:
            break
        drafted.append(int(evidence.tokens[evidence.estimates.argmax()]))
        expected += chance
        step = memory.begin([[*history, *drafted]], prefetch=False)
    return drafted if expected >= least_gain else []
