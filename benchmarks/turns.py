"""Timing contenders in turns, so that noise hits all alike."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds_in_turns(
    contenders: Sequence[Callable[[], object]], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> list[list[float]]:
    """Each one's times, after a round that warms up."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + repeats):
        for own, run in zip(seconds, contenders, strict=True):
            started = clock()
            run()
            own.append(clock() - started)
    return [own[1:] for own in seconds]


def median_milliseconds(contenders: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    return [1000 * statistics.median(own) for own in seconds_in_turns(contenders, repeats)]
