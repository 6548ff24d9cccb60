"""Comments, the tags whose content is not wikitext, and HTML."""

import re
from functools import cache

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.marks import BLOCK, LINE_BREAK, NOTE, SEAM, literal
from gramtable_pipeline.sources.wikipedia.wikitext.scripts import subscript, superscript

_REPLACED = {
    **dict.fromkeys(("ref", "includeonly", "indicator", "templatestyles", "section"), NOTE),
    **dict.fromkeys(("math", "chem", "ce", "hiero", "maplink", "charinsert"), GAP),
    **dict.fromkeys(("references", "gallery", "imagemap", "timeline", "graph", "score", "mapframe", "pages"), BLOCK),
    **dict.fromkeys(("pre", "source", "syntaxhighlight", "templatedata", "inputbox", "categorytree"), BLOCK),
    **dict.fromkeys(("dynamicpagelist", "script", "style", "youtube"), BLOCK),
}
_OPAQUE = re.compile(rf"<(?:!--|(nowiki|{'|'.join(_REPLACED)})(?=[\s/>])([^<>]*+)>)", re.IGNORECASE)
_PLAIN_FORMULA = re.compile(r"\s*(?:[A-Za-z]|[\d.]+)\s*")
_REST_OF_LINE = re.compile(r"[ \t]*\n")

_HTML = {
    **dict.fromkeys(("b", "i", "u", "s", "em", "strong", "big", "small", "tt", "code", "kbd", "samp", "var"), SEAM),
    **dict.fromkeys(("span", "font", "abbr", "cite", "dfn", "mark", "del", "ins", "strike", "data", "time"), SEAM),
    **dict.fromkeys(("bdi", "bdo", "wbr", "ruby", "rb", "a", "sub", "sup", "noinclude", "onlyinclude"), SEAM),
    **dict.fromkeys(("translate", "tvar", "languages", "nowiki", *_REPLACED), SEAM),
    **dict.fromkeys(("p", "div", "center", "blockquote", "poem", "hr", "ul", "ol", "dl"), "\n\n"),
    **dict.fromkeys(("tr", "td", "th", "caption", "thead", "tbody", "tfoot"), "\n|"),
    "br": LINE_BREAK,
    "q": '"',
}
# These become their wikitext equivalents, as opening tag and closing tag.
_STRUCTURE = {
    "table": ("\n{|\n", "\n|}\n"),
    **dict.fromkeys(("li", "dd", "dt"), ("\n*", "\n")),
    **{f"h{level}": ("\n" + "=" * level, "=" * level + "\n") for level in range(1, 7)},
}
_TAG = re.compile(r"<(/?)([A-Za-z]++[1-6]?)(?:\s[^<>]*+|[/\\]?)>")
_SMALL_TEXT = re.compile(r"<(sup|sub|rt|rp)(?:\s[^<>]*+)?>([^<]*+)</\1\s*>", re.IGNORECASE)
_POEM = re.compile(r"<poem\b[^<>]*+>((?>[^<]++|<(?!/?poem))*+)</poem>")
_VERSE_END = re.compile(r"\n[: ]*")


def resolve_opaque_tags(text: str) -> str:
    """Comes first, because brackets inside these tags mean nothing."""
    pieces, position = [], 0
    never_closed: set[str] = set()  # searching the rest of the page for each of these again would be quadratic
    while opening := _OPAQUE.search(text, position):
        pieces.append(text[position : opening.start()])
        if opening[1] is None:
            position = _after_comment(text, opening)
            continue
        name, position = opening[1].lower(), opening.end()
        if opening[2].rstrip().endswith("/"):
            pieces.append(_REPLACED.get(name, SEAM))
            continue
        end = None if name in never_closed else _end_of(name).search(text, position)
        if end and end[0].startswith("</"):
            pieces.append(_replacement(name, opening[2], text[position : end.start()]))
            position = end.end()
            continue
        if not end:
            never_closed.add(name)
        if name != "nowiki":  # unclosed: it is taken to end with its paragraph or its line
            pieces.append(GAP)
            stop = end.start() if end else len(text)
            position = _position_of("\n\n" if _REPLACED[name] == BLOCK else "\n", text, position, stop)
    return "".join(pieces) + text[position:]


@cache
def _end_of(name: str) -> re.Pattern[str]:
    """Footnotes don't nest, so the start of another shows that this one was never closed."""
    another = r"|<ref(?:\s[^<>/]*+)?>" if name == "ref" else ""
    return re.compile(rf"</{name}\s*>{another}", re.IGNORECASE)


def _position_of(wanted: str, text: str, start: int, stop: int) -> int:
    found = text.find(wanted, start, stop)
    return stop if found < 0 else found


def _after_comment(text: str, opening: re.Match[str]) -> int:
    """Finds where the text goes on after a comment.

    A comment on a line of its own takes the line with it, so that it ends no paragraph.
    """
    end = _position_of("-->", text, opening.end(), len(text)) + len("-->")
    rest = text.endswith("\n", 0, opening.start()) and _REST_OF_LINE.match(text, end)
    return rest.end() if rest else end


def _replacement(name: str, attributes: str, content: str) -> str:
    if name == "nowiki" or (name in ("source", "syntaxhighlight") and "inline" in attributes):
        return SEAM + literal(content)
    if name == "math" and _PLAIN_FORMULA.fullmatch(content):
        return content.strip()
    return _REPLACED[name]


def resolve_html(text: str) -> str:
    """Replaces HTML tags by what they show.

    What only looks like a tag, such as List<int>, is text, as it is to MediaWiki.
    """
    text = _POEM.sub(lambda poem: f"\n\n{_VERSE_END.sub(LINE_BREAK, poem[1].strip())}\n\n", text)
    return _TAG.sub(_html_tag, _SMALL_TEXT.sub(_small_text, text))


def _small_text(found: re.Match[str]) -> str:
    name, text = found[1].lower(), found[2]
    if name == "sup":
        return superscript(text)
    if name == "sub":
        return subscript(text) if found.string[found.start() - 1].isdigit() else text
    return SEAM  # a reading aid above the line


def _html_tag(tag: re.Match[str]) -> str:
    name = tag[2].lower()
    return _STRUCTURE[name][bool(tag[1])] if name in _STRUCTURE else _HTML.get(name, tag[0])
