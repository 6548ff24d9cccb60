"""The index of a multistream dump, whose lines are offset:page ID:title."""

import re
from itertools import pairwise
from pathlib import PurePath

from gramtable.storage.locations import Location
from gramtable_pipeline.sources.containers.compression import SUFFIXES

_ENTRIES = re.compile(rb"(?=\d{2,5}:)(?:[1-9]\d*:[1-9]\d*:.+\n)+.*")
_PAGE_ID = re.compile(rb"^\d+:(\d+):", re.MULTILINE)
_STREAM_ENTRIES = re.compile(rb"^(\d{1,18}):.*\n(?>\1:.*\n)*+", re.MULTILINE)
_SHORTEST_STREAM = 60


def is_index(head: bytes) -> bool:
    """Lines that begin with a date or a verse's number look alike, but those numbers repeat, or rise by small steps."""
    if not _ENTRIES.fullmatch(head):
        return False
    ids, steps = _PAGE_ID.findall(head), pairwise([0, *map(int, _STREAM_ENTRIES.findall(head))])
    return len(set(ids)) == len(ids) and all(after - before >= _SHORTEST_STREAM for before, after in steps)


def dump_beside(index: Location) -> Location | None:
    """Wikimedia pairs multistream3.xml-p1p9.bz2 with multistream-index3.txt-p1p9.bz2. Either may be unpacked."""
    given = PurePath(index.name)
    name, changes = re.subn(r"-index(\d*)\.txt", r"\1.xml", given.stem if given.suffix in SUFFIXES else given.name)
    candidates = (index.with_name(name + suffix) for suffix in (".bz2", "", *SUFFIXES))
    return next((candidate for candidate in candidates if candidate.is_file()), None) if changes else None
