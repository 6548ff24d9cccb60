"""Progress on stderr: a line when an activity ends, and a heartbeat while it runs."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gramtable.output.wording import printable

_TERMINAL_SECONDS, _LOG_SECONDS = 1, 20
_CLEAR_LINE = "\r\033[K"


@dataclass(eq=False)
class Activity:
    """Something that takes time. `detail` is shown while it runs, and `result` when it has ended."""

    name: str
    detail: Callable[[], str] = str
    result: str = ""
    started: float = field(default_factory=time.perf_counter)
    subject: str = ""  # such as the source that it reads
    steps: Sequence[str] = ()  # all that it may go through, in order
    step: int = 0
    finished: threading.Event = field(default_factory=threading.Event)

    def begin(self, step: str) -> None:
        self.step = self.steps.index(step)

    @property
    def status(self) -> str:
        """Tells what it is working on, and how far it is."""
        place = f"step {self.step + 1} of {len(self.steps)}: " * (len(self.steps) > 1)
        parts = self.subject, place + self.steps[self.step] if self.steps else "", self.detail()
        return printable(", ".join(filter(None, parts)))

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started


def log(message: str) -> None:
    message = "\n".join(map(printable, message.split("\n")))
    print(_CLEAR_LINE * sys.stderr.isatty() + message, file=sys.stderr, flush=True)


_running: list[Activity] = []


def stop_heartbeats() -> None:
    """Ends the heartbeats that are showing, because a result has begun to print."""
    for activity in _running:
        if not activity.finished.is_set():
            activity.finished.set()
            print(_CLEAR_LINE * sys.stderr.isatty(), end="", file=sys.stderr, flush=True)


@contextmanager
def timed(name: str, detail: Callable[[], str] = str) -> Iterator[Activity]:
    """Shows a heartbeat during the block, and then a line with its seconds and its result."""
    with heartbeat(name, detail) as current:
        yield current
    log(f"{name:<10}{current.seconds:6.1f} s  {current.result}" + f" from {current.subject}" * bool(current.subject))


@contextmanager
def heartbeat(name: str, detail: Callable[[], str] = str) -> Iterator[Activity]:
    """Prints the time so far at intervals during the block. Of nested heartbeats, only the innermost shows."""
    current, terminal = Activity(name, detail), sys.stderr.isatty()

    def tick() -> None:
        while not current.finished.wait(_TERMINAL_SECONDS if terminal else _LOG_SECONDS):
            if _running[-1] is current:
                line = f"{name:<10}{current.seconds:6.0f} s  ... {current.status}"
                if terminal:  # a line that wraps could not be cleared
                    line = line[: shutil.get_terminal_size().columns - 1]
                print(_CLEAR_LINE * terminal + line, end="" if terminal else "\n", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=tick, daemon=True)
    _running.append(current)
    ticker.start()
    try:
        yield current
    finally:
        current.finished.set()
        ticker.join()
        _running.remove(current)
        print(_CLEAR_LINE * terminal, end="", file=sys.stderr, flush=True)
