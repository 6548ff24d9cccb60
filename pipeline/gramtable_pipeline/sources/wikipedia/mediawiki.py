"""MediaWiki XML dumps and exports. Each article is a document, in its last revision."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.document import Document, Part, Record, Skipped
from gramtable_pipeline.sources.wikipedia.dumps.elements import is_dump, parse_page, site_of
from gramtable_pipeline.sources.wikipedia.dumps.index import dump_beside, is_index
from gramtable_pipeline.sources.wikipedia.dumps.pages import Page, pages_of
from gramtable_pipeline.sources.wikipedia.dumps.streams import (
    BZ2_STREAM,
    CHUNK_BYTES,
    XML_PAGE,
    find_start,
    pages_between,
)
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site
from gramtable_pipeline.writing.files import pinned
from gramtable_schemas.errors import Error

_SECOND_STREAM_WITHIN = 16 << 20


def recognises(content: Content) -> bool:
    return is_dump(content.opening) or is_index(content.head)


def read(content: Content) -> Iterator[Record]:
    if is_index(content.head):
        return iter([Skipped("indexes of dumps")])
    return map(partial(_converted, site_of(content.opening)), pages_of(content.name, utf8_chunks(content)))


def claim(files: list[Location], config: IngestConfig) -> tuple[list[Part], list[Location]]:
    """Indexes given alone stand for their dumps."""
    if not all(_is_index_file(path, config) for path in files):
        return [], files
    return [], sorted({_dump_of(index) for index in files}, key=str)


def split(content: Content) -> list[Part] | None:
    """Splits a dump into byte ranges, in which each task finds the pages or streams that start there."""
    path = content.path
    if not path or is_index(content.head) or not _is_utf8(content):
        return None
    if content.compression is None:
        starts = XML_PAGE
    elif content.compression == "bz2" and find_start(path, BZ2_STREAM, 1, _SECOND_STREAM_WITHIN):
        starts = BZ2_STREAM
    else:
        return None
    size, site = path.stat().st_size, site_of(content.opening)
    cuts = [*range(0, size, limits.PART_BYTES), size]
    return [
        Part(str(path), high - low, partial(_read_range, path, site, starts, low, high)) for low, high in pairwise(cuts)
    ]


def _is_index_file(path: Location, config: IngestConfig) -> bool:
    with open_content(path, config) as content:
        return is_index(content.head)


def _dump_of(index: Location) -> Location:
    if dump := dump_beside(index):
        return pinned(dump)
    raise Error(f"{index} is only the index of a multistream dump, and the dump is not beside it. Give the .xml.bz2.")


def _read_range(
    path: Location, site: Site, starts: re.Pattern[bytes], low: int, high: int, config: IngestConfig
) -> Iterator[Record]:
    return map(partial(_converted, site), pages_between(path, starts, low, high, config))


def _is_utf8(content: Content) -> bool:
    return content.charset in ("utf-8", "utf-8-sig")


def utf8_chunks(content: Content) -> Iterator[bytes]:
    """Yields the content as UTF-8. Bytes that the encoding lacks stay invalid, so the parser refuses their page."""
    if _is_utf8(content):
        return iter(partial(content.stream.read, CHUNK_BYTES), b"")
    return (text.encode(errors="surrogatepass") for text in iter(partial(content.text().read, CHUNK_BYTES), ""))


def _converted(site: Site, page: Page) -> Record:
    record = parse_page(page, site)
    return Document(record.id, record.title, *article_of(record.text, site)) if isinstance(record, Document) else record
