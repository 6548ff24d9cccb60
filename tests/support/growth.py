"""Tells linear work from quadratic by comparing two sizes, so that the machine's speed doesn't matter."""

import gc
import time

_FACTOR, _SLACK, _TRIES = 16, 4, 5


def grows_linearly(work, size):
    """Compares `work(size)` with work on a sixteenth of that. Noise passes, so it tries again before it says no."""
    return any(_seconds(work, size) < _SLACK * _FACTOR * _seconds(work, size // _FACTOR) for _ in range(_TRIES))


def _seconds(work, size):
    gc.disable()  # a collection takes as long as the whole process is large
    try:
        started = time.thread_time()
        work(size)
        return time.thread_time() - started
    finally:
        gc.enable()
