"""What a dump's XML says of its wiki, and of each page."""

import html
import re
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.wikipedia.dumps.pages import Page
from gramtable_pipeline.sources.wikipedia.wikitext.site import ARTICLE, Site, site_with

_ROOT = re.compile(
    r"(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*(?:\[.*?\]\s*)?>)*+<mediawiki(?=[\s>])([^>]*)", re.DOTALL
)
_LANGUAGE = re.compile(r"""xml:lang=["']([\w-]+)""")
_NAMESPACE = re.compile(r"""<namespace\s[^<>]*?key=["'](-?\d{1,9})["'][^<>]*(?<!/)>([^<]+)</""")
_TITLE = re.compile(rb"<title>([^<]{1,500})")
_REDIRECT = re.compile(r"\s*#REDIRECT\s*+:?\s*\[\[", re.IGNORECASE)
_MOST_TAGS = 100_000  # a page has a few dozen, and each costs the parser far more memory than its bytes


def is_dump(opening: str) -> bool:
    return bool(_ROOT.match(opening))


def site_of(opening: str) -> Site:
    root = _ROOT.match(opening)
    language = _LANGUAGE.search(root[1]) if root else None
    namespaces = {html.unescape(name): int(key) for key, name in _NAMESPACE.findall(opening)}
    return site_with(namespaces, language[1] if language else "")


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
