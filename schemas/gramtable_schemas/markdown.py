"""Finds the headings, tables and code blocks of Markdown, in UTF-8.

A parser's tree would take many times the text's memory, and could not go on from one piece of a long file to the next.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

_LONGEST_LINE = 2000  # bytes, of a heading or a header
_OPENING = re.compile(
    rb"""^(?:
        [ \t>]*(?:(?:[-*+]|\d{1,9}[.)])[ ]+)?(?P<fence>`{3,}(?=[^`\n]*$)|~{3,}(?=[^~\n]*$)).*
      | <!--(?s:.{0,%d}?)-->
      | \f?[ ]{0,3}(?P<hashes>\#{1,6})[ \t]+(?P<heading>\S.{0,%d})$
      | (?P<header>(?=[^|\n]*\|).+\n(?=[^|\n]*\|)(?=[^-\n]*-)[-|:> \t\r]+$)
      | (?:\A|(?<=\n\n)|(?<=\n\r\n)|(?<=\A\n))(?P<underlined>[^\s>*+|-].{0,300})\n(?P<rule>={3,}|-{3,}|~{4,})[ \t\r]*$
    )\n?"""
    % (_LONGEST_LINE, _LONGEST_LINE),
    re.MULTILINE | re.VERBOSE,
)
_NO_ROW = re.compile(rb"^(?![^|\n]*\|)|^#{1,6} ", re.MULTILINE)
_CLOSING_HASHES = re.compile(rb"[ \t]#+$")


class Kind(Enum):
    HEADING, TABLE, CODE = auto(), auto(), auto()


class Block(NamedTuple):
    kind: Kind
    start: int
    stop: int
    headings: tuple[tuple[int, str], ...]  # the level and text of each that it stands under, or is
    opening: bytes  # a table's header, or the fence of code that is not closed


def blocks_of(text: bytes | bytearray) -> Iterator[Block]:
    stop, headings = 0, tuple[tuple[int, str], ...]()
    while found := _OPENING.search(text, stop):
        stop, opening = found.end(), b""
        if fence := found["fence"]:
            closing = re.compile(rb"^[ \t>]*%b%b*[ \t\r]*$\n?" % (fence[:100], fence[:1]), re.MULTILINE).search(
                text, stop
            )
            kind, stop, opening = (Kind.CODE, closing.end(), b"") if closing else (Kind.CODE, len(text), fence[:100])
        elif header := found["header"]:
            kind, stop = Kind.TABLE, end.start() if (end := _NO_ROW.search(text, stop)) else len(text)
            opening = header if len(header) <= _LONGEST_LINE else _narrowed(header)
        elif not found.lastgroup:  # a comment, whose lines are no headings
            continue
        else:
            level = len(found["hashes"]) if found["hashes"] else 1 + b"=-~".index(found["rule"][0])
            heading = _CLOSING_HASHES.sub(b"", (found["heading"] or found["underlined"]).rstrip())
            above = (each for each in headings if each[0] < level)
            kind, headings = Kind.HEADING, (*above, (level, heading.decode(errors="replace")))
        yield Block(kind, max(found.start(), found.start("hashes")), stop, headings, bytes(opening))


def _narrowed(header: bytes) -> bytes:
    return re.sub(rb" +", b" ", header.partition(b"\n")[0])[:_LONGEST_LINE] + b"\n|-|"


def lead_after(text: str) -> str:
    """Returns the Markdown that is still open at a text's end: its headings, and a table's header or a fence.

    Put before the text's sequel, it gives that the structure which it has in the whole.
    """
    data, last = text.encode(errors="replace"), None
    for last in blocks_of(data):  # noqa: B007
        pass
    if not last:
        return ""
    lines = [f"{'#' * level} {heading}" for level, heading in last.headings]
    if last.opening and last.stop == len(data):
        lines.append(last.opening.decode(errors="replace"))
    return "".join(f"{line}\n" for line in lines)
