"""What the user should know about how a file was read, from wherever in a reader it comes to light."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from gramtable_pipeline.sources.document import Record, Skipped


class Notice(NamedTuple):
    kind: str  # what the summary counts, such as "keys redacted"
    warning: str = ""
    times: int = 1


PULLS_IN = "pulls in other files"  # then its own checksum doesn't tell whether a file has changed
_WAITING: ContextVar[list[Notice] | None] = ContextVar("notices", default=None)


def note(kind: str, warning: str = "", times: int = 1) -> None:
    """Adds a notice to the part that is being read. Outside one, as when a format is only told, it does nothing."""
    if (waiting := _WAITING.get()) is not None:
        waiting.append(Notice(kind, warning, times))


def skipped_by_name(kind: str, file: str, why: str) -> Iterator[Record]:
    note(kind, f"skipped {file}: {why}.", times=0)
    yield Skipped(kind)


def with_notices(records: Iterator[Record]) -> Iterator[Record | Notice]:
    """Puts before each record the notices that reading it gave rise to. A warning is given once."""
    waiting, warned = list[Notice](), set[str]()
    while True:
        outer = _WAITING.set(waiting)
        try:
            record = next(records, None)
        finally:
            _WAITING.reset(outer)
        for notice in waiting:
            if not notice.warning or notice.warning not in warned:
                warned.add(notice.warning)
                yield notice
        waiting.clear()
        if record is None:
            return
        yield record
