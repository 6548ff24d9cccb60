"""The passes, in the order that MediaWiki itself applies its rules."""

import re
from typing import NamedTuple

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.blocks import prose_of
from gramtable_pipeline.sources.wikipedia.wikitext.brackets import resolve_brackets
from gramtable_pipeline.sources.wikipedia.wikitext.links import resolve_external_links
from gramtable_pipeline.sources.wikipedia.wikitext.marks import ANCHOR, ANCHOR_END, ANY_MARK
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site
from gramtable_pipeline.sources.wikipedia.wikitext.tags import resolve_html, resolve_opaque_tags

# Letters straight after a link are part of it, as in [[bus]]es, in the scripts that put spaces between words.
_TRAIL = "[a-zß-öø-ɏ\u03ac-\u03ce\u0430-\u04ff]*"
_ANCHORED = re.compile(f"{ANCHOR}([^{ANCHOR}{ANCHOR_END}\n{GAP}]*+){ANCHOR_END}({_TRAIL})")
_SWITCH = re.compile(
    r"__(?:(?:NO|FORCE)?(?:TOC|INDEX|GALLERY|EDITSECTION|NEWSECTIONLINK)|DISAMBIG|HIDDENCAT|STATICREDIRECT"
    r"|(?:KEIN_?)?INHALTSVERZEICHNIS|[\u0410-\u042f_]{4,40})__",
    re.IGNORECASE,
)
_SCRIPT_VARIANTS = re.compile(r"-\{(?:[A-Z]\|)?(?: *zh[a-z-]*:([^{};]*+)[^{}]*+|([^{}]*+))\}-")


class Article(NamedTuple):
    text: str
    anchors: tuple[str, ...]  # of links to articles, in order, each exactly as it stands in the text


def article_of(wikitext: str, site: Site) -> Article:
    text = resolve_opaque_tags(ANY_MARK.sub("", wikitext))
    text = _SCRIPT_VARIANTS.sub(r"\1\2", _SWITCH.sub("", text))
    text = prose_of(resolve_external_links(resolve_html(resolve_brackets(text, site))))
    anchors = (anchor.strip() for anchor in map("".join, _ANCHORED.findall(text)))
    return Article(text.replace(ANCHOR, "").replace(ANCHOR_END, ""), tuple(filter(None, anchors)))
