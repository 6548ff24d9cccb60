"""MediaWiki XML dumps and exports. Each article is a document, in its last revision."""

import html
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.containers.pieces import PIECE_BYTES, pieces_of
from gramtable_pipeline.sources.document import Document, Part, Record, Skipped
from gramtable_pipeline.sources.wikipedia.multistream import BZ2_STREAM, dump_beside, find_start, is_index
from gramtable_pipeline.sources.wikipedia.pages import Page, pages_of, parse_page
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site, site_with

_ROOT = re.compile(
    r"(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*(?:\[.*?\]\s*)?>)*+<mediawiki(?=[\s>])([^>]*)", re.DOTALL
)
_LANGUAGE = re.compile(r"""xml:lang=["']([\w-]+)""")
_NAMESPACE = re.compile(r"""<namespace\s[^<>]*?key=["'](-?\d{1,9})["'][^<>]*(?<!/)>([^<]+)</""")
_XML_PAGE = re.compile(rb"<page>")
_SECOND_STREAM_WITHIN = 16 << 20


def is_dump(opening: str) -> bool:
    return bool(_ROOT.match(opening))


def site_of(opening: str) -> Site:
    root = _ROOT.match(opening)
    language = _LANGUAGE.search(root[1]) if root else None
    namespaces = {html.unescape(name): int(key) for key, name in _NAMESPACE.findall(opening)}
    return site_with(namespaces, language[1] if language else "")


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
    return [], sorted({dump_beside(index) for index in files}, key=str)


def split(content: Content) -> list[Part] | None:
    """Splits a dump into byte ranges, in which each task finds the pages or streams that start there."""
    path = content.path
    if not path or is_index(content.head) or not _is_utf8(content):
        return None
    if content.compression is None:
        starts = _XML_PAGE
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


def _read_range(
    path: Location, site: Site, starts: re.Pattern[bytes], low: int, high: int, config: IngestConfig
) -> Iterator[Record]:
    """Reads the pages that begin in the streams that begin in this range.

    Each page is in exactly one of adjoining ranges. Streams need not end where pages do, and those of pbzip2 don't.
    """

    def chunks(start: int, stop: int) -> Iterator[bytes]:
        with open_content(path, config, start, stop) as content:
            yield from pieces_of(content.stream)

    begin = find_start(path, starts, low, high) if low else 0
    if begin is not None:
        size = path.stat().st_size
        end = find_start(path, starts, high, size) or size
        yield from map(partial(_converted, site), pages_of(str(path), chunks(begin, end), chunks(end, size), not low))


def _is_utf8(content: Content) -> bool:
    return content.charset in ("utf-8", "utf-8-sig")


def utf8_chunks(content: Content) -> Iterator[bytes]:
    """Yields the content as UTF-8. Bytes that the encoding lacks stay invalid, so the parser refuses their page."""
    if _is_utf8(content):
        return pieces_of(content.stream)
    return (text.encode(errors="surrogatepass") for text in iter(partial(content.text().read, PIECE_BYTES), ""))


def _converted(site: Site, page: Page) -> Record:
    record = parse_page(page, site)
    return Document(record.id, record.title, *article_of(record.text, site)) if isinstance(record, Document) else record
