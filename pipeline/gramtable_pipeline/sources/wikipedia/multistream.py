"""A multistream dump: the streams at which reading can start, and its index, of lines such as offset:page ID:title."""

import re
from itertools import pairwise
from pathlib import PurePath

from gramtable.storage.locations import Location
from gramtable_pipeline.sources.containers.compression import SUFFIXES
from gramtable_pipeline.writing.files import pinned
from gramtable_schemas.errors import Error

# A stream's header and its first block's, ten bytes that chance puts in one 20 GB file in 10^12 or so.
BZ2_STREAM = re.compile(rb"BZh[1-9]1AY&SY")
_LONGEST_START = 10
_SEARCHED_BYTES = 1 << 18
_ENTRIES = re.compile(rb"(?=\d{2,5}:)(?:[1-9]\d*:[1-9]\d*:.+\n)+.*")
_PAGE_ID = re.compile(rb"^\d+:(\d+):", re.MULTILINE)
_STREAM_ENTRIES = re.compile(rb"^(\d{1,18}):.*\n(?>\1:.*\n)*+", re.MULTILINE)
_SHORTEST_STREAM = 60


def find_start(path: Location, starts: re.Pattern[bytes], low: int, high: int) -> int | None:
    """Finds the first match that begins in this range of the file."""
    with path.open("rb") as file:
        for position in range(low, high, _SEARCHED_BYTES):
            file.seek(position)
            size = min(_SEARCHED_BYTES, high - position)
            found = starts.search(file.read(size + _LONGEST_START))
            if found and found.start() < size:
                return position + found.start()
    return None


def is_index(head: bytes) -> bool:
    """Lines that begin with a date or a verse's number look alike, but those numbers repeat, or rise by small steps."""
    if not _ENTRIES.fullmatch(head):
        return False
    ids, steps = _PAGE_ID.findall(head), pairwise([0, *map(int, _STREAM_ENTRIES.findall(head))])
    return len(set(ids)) == len(ids) and all(after - before >= _SHORTEST_STREAM for before, after in steps)


def dump_beside(index: Location) -> Location:
    """Wikimedia pairs multistream3.xml-p1p9.bz2 with multistream-index3.txt-p1p9.bz2. Either may be unpacked."""
    given = PurePath(index.name)
    name, changes = re.subn(r"-index(\d*)\.txt", r"\1.xml", given.stem if given.suffix in SUFFIXES else given.name)
    candidates = (index.with_name(name + suffix) for suffix in (".bz2", "", *SUFFIXES))
    if changes and (dump := next((candidate for candidate in candidates if candidate.is_file()), None)):
        return pinned(dump)
    raise Error(f"{index} is only the index of a multistream dump, and the dump is not beside it. Give the .xml.bz2.")
