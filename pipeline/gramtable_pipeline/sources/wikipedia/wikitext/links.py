"""The visible text of links."""

import re

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.marks import ANCHOR, ANCHOR_END, BLOCK, NOTE, SEAM, SOURCE
from gramtable_pipeline.sources.wikipedia.wikitext.site import ARTICLE, CATEGORY, FILE, Site

_OTHER_PROJECT = re.compile(
    r"(?:[wsqnbvmcd]|wikt|wiktionary|wiki(?:source|quote|news|books|versity|voyage|species|data|media)"
    r"|commons|meta|species|voy|mw|wmf|doi|rfc|arxiv|hdl|iarchive|imdb\w+):",
    re.IGNORECASE,
)
_OTHER_LANGUAGE = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):")
# A dump lists no aliases, such as Bild for Datei, but a file's name gives it away.
_FILE_NAME = re.compile(r"\.(?:jpe?g|png|svg|gif|tiff?|webp|og[gva]|webm|mp3|wav|mid|pdf|djvu)\s*$", re.IGNORECASE)
_URL = r"(?:(?:https?|ftps?|irc|git):)?//|mailto:|news:"
_EXTERNAL = re.compile(rf"\[(?:{_URL})[^][\s]*+\s*+((?>[^][\n]++|\[[^][\n]*+\])*+)(\]?)", re.IGNORECASE)
_STARTS_AS_URL = re.compile(_URL)
_AFTER_WORD, _BEFORE_WORD = re.compile(r"(?<=\w )"), re.compile(r" \w")


def link_text(body: str, site: Site) -> str:
    target, _, label = body.partition("|")
    target = target.strip()
    if "\n" in target:
        return BLOCK + body  # the brackets were two separate slips
    if ":" in target and (other := _beyond_articles(target, label, site)) is not None:
        return other
    if not label or label.isspace():
        label = target.lstrip(":").partition(" (")[0] if "|" in body else target.lstrip(":")
    label = label.replace("|", "&#124;")
    if target.startswith("#") or ANCHOR in label:
        return SEAM + label + SEAM
    shown = label.strip()
    if shown == label:
        return ANCHOR + label + ANCHOR_END
    return label.replace(shown, ANCHOR + shown + ANCHOR_END, 1) if shown else GAP


def _beyond_articles(target: str, label: str, site: Site) -> str | None:
    """Renders a link that leads to no article of this wiki.

    A leading colon makes a plain link of what would be a picture, a category or another language's article.
    """
    if _STARTS_AS_URL.match(target):
        return f"[{target} {label}]"
    title = target.lstrip(": ")
    namespace = site.namespace_of(title)
    project = _OTHER_PROJECT.match(title)
    language = not project and namespace == ARTICLE and _OTHER_LANGUAGE.match(title)
    if title == target:
        if namespace == FILE or (namespace == ARTICLE and _FILE_NAME.search(title)):
            return BLOCK
        if namespace == CATEGORY or (language and not label):
            return NOTE
    if namespace == ARTICLE and not project and not language:
        return None
    if label.strip():
        return SEAM + label + SEAM
    return title.partition(":")[2] if namespace == ARTICLE else GAP


def resolve_external_links(text: str) -> str:
    return _EXTERNAL.sub(_external_link, text)


def _external_link(link: re.Match[str]) -> str:
    """Renders an external link.

    One with no label shows as a footnote's number, unless it stands for a word, as in "see [1] for more".
    """
    if link[1]:
        return SOURCE + link[1].rstrip() + SEAM
    is_word = _AFTER_WORD.match(link.string, link.start()) and _BEFORE_WORD.match(link.string, link.end())
    return SOURCE + (GAP if is_word else NOTE)
