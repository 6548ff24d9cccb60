"""Lets an object replace, in a forked child, the locks, threads and rings that it can't share with its parent."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None: ...


_watched: weakref.WeakSet[Forkable] = weakref.WeakSet()
watch_forks = _watched.add


def _after_fork() -> None:
    for watched in list(_watched):
        watched.after_fork()


os.register_at_fork(after_in_child=_after_fork)
