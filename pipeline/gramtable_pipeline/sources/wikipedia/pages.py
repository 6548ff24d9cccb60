"""Cuts a dump's XML into pages, and parses each alone.

So a broken page spoils no other, reading can start anywhere, and no parser ever sees a DTD with its entities.
Wikitext is escaped in a dump, so every tag found here is the dump's own.
"""

import html
import re
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.wikipedia.wikitext.site import ARTICLE, Site
from gramtable_schemas.errors import Error

_TAG = re.compile(rb"<(page(?=[\s>])|revision(?=[\s>])|/page>|/mediawiki>)")
_LONGEST_TAG = len(b"</mediawiki>")
_TITLE = re.compile(rb"<title>([^<]{1,500})")
_REDIRECT = re.compile(r"\s*#REDIRECT\s*+:?\s*\[\[", re.IGNORECASE)
_MOST_TAGS = 100_000  # a page has a few dozen, and each costs the parser far more memory than its bytes


class Page:
    """The XML of a page with its last revision alone: a whole history can run to gigabytes."""

    def __init__(self) -> None:
        self.xml = bytearray()
        self._revision_start: int | None = None

    @property
    def too_long(self) -> bool:
        return len(self.xml) > limits.RECORD_CHARACTERS

    def add(self, tag: bytes, data: bytes) -> None:
        if tag == b"revision":
            if self._revision_start is None:
                self._revision_start = len(self.xml)
            del self.xml[self._revision_start :]
        if not self.too_long:
            self.xml += data


def pages_of(name: str, own: Iterable[bytes], following: Iterable[bytes] = (), first: bool = True) -> Iterator[Page]:
    """Yields the pages that begin in `own`, which is UTF-8. The last of them may end in `following`.

    Unless this is the `first` piece of its dump, what comes before a page begins is left to the piece before. Whichever
    piece holds the last page reads on to the end, and so notices if the dump is cut short.
    """
    own_size = 0

    def chunks() -> Iterator[bytes]:
        nonlocal own_size
        for chunk in own:
            own_size += len(chunk)
            yield chunk
        yield from following

    page: Page | None = None
    started, last_tag, position = first, b"", 0
    for tag, data in _at_tags(chunks()):
        if page and tag in (b"page", b"/mediawiki>"):
            yield page  # it has no end tag, as the parser will say
            page = None
        if position >= own_size and (tag == b"page" or not started):
            return
        position += len(data)
        started = started or tag == b"page"
        last_tag = tag or last_tag
        if started and (page or tag not in (b"", b"/mediawiki>")):
            page = page or Page()
            page.add(tag, b"</page>" if tag == b"/page>" else data)
            if tag == b"/page>":
                yield page
                page = None
    if started and last_tag != b"/mediawiki>":
        raise Error(f"{name} is cut short: it ends before </mediawiki>. Download or copy it again.")


def _at_tags(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields all the bytes, in pieces that each begin with the tag given, or else continue the piece before."""
    held = b""
    for chunk in chunks:
        data = held + chunk
        cut = data.rfind(b"<", -_LONGEST_TAG)
        data, held = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        yield from _divided(data)
    yield from _divided(held)


def _divided(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    tag, start = b"", 0
    for found in _TAG.finditer(data):
        if found.start() > start:
            yield tag, data[start : found.start()]
        tag, start = found[1], found.start()
    if len(data) > start:
        yield tag, data[start:]


def parse_page(page: Page, site: Site) -> Record:
    """Makes a record of a page's XML. An article's text is still wikitext."""
    if page.too_long:
        return _malformed(page, limits.TOO_LONG)
    if page.xml.count(b"<") > _MOST_TAGS:
        return _malformed(page, f"it has more XML tags than the limit of {_MOST_TAGS:,}")
    try:
        element = ElementTree.fromstring(page.xml)
    except ElementTree.ParseError as error:
        return _malformed(page, f"its XML is broken ({ErrorString(error.code)})")
    title, namespace = element.findtext("title", ""), element.findtext("ns", "").strip()
    if (namespace or str(site.namespace_of(title))) != str(ARTICLE):
        return Skipped("pages that are not articles")
    text = element.find("revision/text")
    wikitext = "" if text is None else "".join(text.itertext())
    if element.find("redirect") is not None or _REDIRECT.match(wikitext):
        return Skipped("redirects")
    if element.findtext("revision/model", "wikitext").strip() != "wikitext":
        return Skipped("pages that are not wikitext")
    if text is None:
        return _malformed(page, "it has no revision with a <text>")
    return Document(element.findtext("id", "").strip() or title, title, wikitext)


def _malformed(page: Page, reason: str) -> Malformed:
    title = _TITLE.search(page.xml)
    position = f"page '{html.unescape(title[1].decode(errors='replace'))}'" if title else "a page with no title"
    return Malformed(position, reason)
