"""Markdown's inline markup, which titles, headings and the texts that models read do without."""

import html
import re

_TAGS = "a|b|big|br|code|div|em|font|i|img|kbd|mark|p|small|span|strong|sub|sup|tt|u"  # `List<String>` has none
_MARKUP = re.compile(
    rf"""(?=[\\`!\[*_<{{&])(?:
      \\(?P<escaped>[!-/:-@\[-`{{-~])
    | `(?P<code>[^`\n]{{1,200}})`
    | !?\[(?P<label>[^\[\]\n]{{0,300}})\]\([^()\n]{{0,2000}}(?:\([^()\n]{{0,200}}\)[^()\n]{{0,200}})?\)
    | (?<![\w*])(?P<stars>\*{{1,3}})(?P<stressed>[^\s*](?:[^*\n]{{0,300}}[^\s*])?)(?P=stars)(?![\w*])
    | (?<!\w)_(?P<slanted>[^\W_](?:[^_\n]{{0,300}}[^\s_])?)_(?!\w)
    | (?P<tag></?(?:{_TAGS})(?:\s+[\w-]+=[^<>]{{0,2000}}|\s*/)?>)
    | \{{\#[\w-]{{1,200}}\}}
    | (?P<entity>&\#?\w{{2,8}};)
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?=[!-/:-@\[-`{-~])|&#?\w{2,8};")


def plain(text: str) -> str:
    """Returns a text as it is rendered: without escapes, emphasis, anchors, tags and the targets of links."""
    return _MARKUP.sub(_rendered, text)


def plain_line(text: str) -> str:
    return " ".join(plain(text).split())


def unescaped(text: str) -> str:
    """Undoes Markdown's backslashes and HTML's entities."""
    return _ESCAPE.sub(lambda found: html.unescape(found[0].lstrip("\\")), text)


def _rendered(found: re.Match[str]) -> str:
    if inner := found["label"] or found["stressed"] or found["slanted"]:
        return plain(inner)
    if found["entity"]:
        return html.unescape(found[0])
    return found["escaped"] or found["code"] or " " * found[0].startswith("<br")
