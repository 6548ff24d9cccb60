"""Reads any byte range of a dump, by finding the places in it where reading can start."""

import re
from collections.abc import Iterator
from functools import partial

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.containers.content import open_content
from gramtable_pipeline.sources.wikipedia.dumps.pages import Page, pages_of

# A stream's header and its first block's, ten bytes that chance puts in one 20 GB file in 10^12 or so.
BZ2_STREAM = re.compile(rb"BZh[1-9]1AY&SY")
XML_PAGE = re.compile(rb"<page>")

CHUNK_BYTES = 1 << 18
_LONGEST_START = 10


def find_start(path: Location, starts: re.Pattern[bytes], low: int, high: int) -> int | None:
    """Finds the first match that begins in this range of the file."""
    with path.open("rb") as file:
        for position in range(low, high, CHUNK_BYTES):
            file.seek(position)
            size = min(CHUNK_BYTES, high - position)
            found = starts.search(file.read(size + _LONGEST_START))
            if found and found.start() < size:
                return position + found.start()
    return None


def pages_between(
    path: Location, starts: re.Pattern[bytes], low: int, high: int, config: IngestConfig
) -> Iterator[Page]:
    """Yields the pages that begin in the streams that begin in this range.

    Each page is in exactly one of adjoining ranges. Streams need not end where pages do, and those of pbzip2 don't.
    """
    begin = find_start(path, starts, low, high) if low else 0
    if begin is not None:
        size = path.stat().st_size
        end = find_start(path, starts, high, size) or size
        yield from pages_of(str(path), _chunks(path, begin, end, config), _chunks(path, end, size, config), not low)


def _chunks(path: Location, start: int, stop: int, config: IngestConfig) -> Iterator[bytes]:
    with open_content(path, config, start, stop) as content:
        yield from iter(partial(content.stream.read, CHUNK_BYTES), b"")
