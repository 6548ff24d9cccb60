"""Decides how much of a draft is worth checking, from what steps of each length have cost."""

import statistics
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

DRAFT_LENGTHS = (1, 2, 4, 7, 11, 15, 23, 31)  # each stands for the lengths above the one before it
_TIMES_KEPT, _LEAST_TIMES = 7, 3
_MOST_IDLE_STEPS = 2000  # then a length's times are dropped, or a few slow steps could price it out for good
_LEAST_GAIN = 0.03  # of a step: drafting and rolling back are not free either


class Pacer:
    """Knows a step's cost as a multiple of an undrafted step's. Until it has timed a length, it takes the estimate.

    Hardware differs too much for constants: four tokens cost 1.6 steps on a CPU in float32, and 1.0 in bfloat16.
    """

    def __init__(self, fixed: float, per_token: float) -> None:
        self._estimates = {length: 1 + fixed + per_token * length for length in DRAFT_LENGTHS}
        self._costs, self._idle = dict(self._estimates), dict.fromkeys(DRAFT_LENGTHS, 0)
        self._plain = deque[float](maxlen=_TIMES_KEPT)
        self._ratios = {length: deque[float](maxlen=_TIMES_KEPT) for length in DRAFT_LENGTHS}

    def record(self, drafted: int, seconds: float) -> None:
        """Takes the time of a step that checked so many drafted tokens, and read no prompt."""
        for length in DRAFT_LENGTHS:
            self._idle[length] += 1
            if self._idle[length] == _MOST_IDLE_STEPS:
                self._costs[length] = self._estimates[length]
                self._ratios[length].clear()
        if not drafted:
            self._plain.append(seconds)
        elif self._plain:
            ratios = self._ratios[length := _rounded_up(drafted)]
            ratios.append(seconds / statistics.median(self._plain))
            self._idle[length] = 0
            if len(ratios) >= _LEAST_TIMES:
                self._costs[length] = max(1, statistics.median(ratios))

    def least_chance(self) -> float:
        """Returns the least that a drafted token costs, at any length. A token with a lower chance can't pay."""
        return min((cost - 1) / length for length, cost in self._costs.items())

    def best_length(self, chances: Sequence[float]) -> int:
        """Takes each drafted token's chance of being accepted, with all before it, and returns how many to check."""
        expected = list(accumulate(chances, initial=1.0))
        lengths = {min(length, len(chances)) for length in DRAFT_LENGTHS} - {0}
        gains = {length: expected[length] - self._costs[_rounded_up(length)] for length in sorted(lengths)}
        gains[0] = _LEAST_GAIN
        return max(gains, key=gains.__getitem__)


def _rounded_up(drafted: int) -> int:
    return next(length for length in DRAFT_LENGTHS if length >= drafted)
