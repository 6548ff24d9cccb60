"""From a TeX file to tokens, without its comments and with verbatim text made harmless.

A token is a command, a special character, a macro's parameter, or a run of plain text. `\\begin{name}` and
`\\end{name}` are single commands, and a blank line is `\\par`.
"""

import re
from collections.abc import Iterator

PAR = "\\par"

_SPECIAL = "\\{}$&#~[]%-`'"
_STAND_INS = "".join(chr(0xFDD0 + index) for index in range(len(_SPECIAL)))  # noncharacters, which no text holds
_AS_LITERAL = str.maketrans(_SPECIAL, _STAND_INS)
_AS_WRITTEN = str.maketrans(_STAND_INS, _SPECIAL)

_LISTINGS = r"[BL]?[Vv]erbatim\*?|lstlisting|minted|comment|filecontents\*?|CCSXML"
_TOKEN = re.compile(
    r"(?P<plain>[^\\{}$&#~\[\]%\n]{1,1000}|[{}$&~\[\]]|#{1,8}[1-9]?)"
    r"|(?P<par>(?:%.*+)?\n(?>[ \t]*+%.*+\n)*+[ \t]*+\n\s*+)"
    r"|(?P<newline>\n[ \t]*+|\\(?:\s|\Z))"
    r"|(?P<comment>(?>%.*+\n?[ \t]*+)++)"
    rf"|\\begin ?\{{(?P<listing>{_LISTINGS})\}}"
    r"|\\(?P<edge>begin|end)\s{0,9}\{(?P<environment>[^{}\\#%]{1,80})\}"
    r"|\\(?:verb\*?|lstinline(?:\[[^]\n]{0,200}\])?)(?P<mark>[^\w\s{\[\\}])(?P<code>.{0,500}?)(?P=mark)"
    r"|(?P<link>\\(?:url|href|nolinkurl|path))\{(?P<address>[^{}\\#\n]{0,2000}+(?:#(?![1-9#])[^{}\\\n]{0,2000}+)?)\}"
    r"|(?P<command>\\(?:@{0,9}[A-Za-z][A-Za-z@]{0,99}|.))"
)


def tokens_of(source: str) -> Iterator[str]:
    position = 0
    while found := _TOKEN.match(source, position):
        kind, position = found.lastgroup, found.end()
        if kind in ("plain", "command"):
            yield found[0]
        elif kind == "newline":
            yield "\\ " if found[0][0] == "\\" else " "
        elif kind == "par":
            yield PAR
        elif kind == "environment":
            yield f"\\{found['edge']}{{{found['environment'].strip()}}}"
        elif kind == "code":
            yield literal(found["code"]) or " "
        elif kind == "address":
            yield from (found["link"], "{", literal(found["address"]) or " ", "}")
        elif kind == "listing":
            yield f"\\begin{{{found['listing']}}}"
            if (position := source.find(f"\\end{{{found['listing']}}}", position)) < 0:
                return


def is_command(token: str) -> bool:
    return token[0] == "\\"


def is_text(token: str) -> bool:
    return token[0] not in "\\{}$&#~[]"


def literal(text: str) -> str:
    """Escapes text so that no later step takes it for markup, until `as_written` restores it."""
    return text.translate(_AS_LITERAL)


def as_written(text: str) -> str:
    return text.translate(_AS_WRITTEN)
