"""Abstracts and titles, which are only half TeX: % is a percent sign, $ may be a dollar, and ~ often means "about"."""

import re

from gramtable_pipeline.sources.arxiv.tex.commands import command_named, reads_as_prose
from gramtable_pipeline.sources.arxiv.tex.symbols import ACCENTS, LETTERS, SIGNS, accented, with_ligatures
from gramtable_pipeline.sources.document import GAP

_TEX_WITHOUT_COMMANDS = re.compile(r"``.{1,200}?''|~(?<=[\d.)]~)[A-Za-z]|\{,\}")
_PIECE = re.compile(
    r"(?P<display>\$\$[^$]+\$\$|\\\[(?>[^\\]|\\[^][])*+\\\]"
    r"|\\begin\{(?:equation|align|eqnarray|gather|multline|displaymath)\*?\}(?>(?!\\(?:begin|end)\{[eadgm]).)*+"
    r"\\end\{\w+\*?\})"
    r"|(?P<price>\$(?=\d[^$]*+(?:(?<=[ (])\$[^ .,;)]|(?<=[-/S\u2013])\$\d)))"
    r"|(?P<verbatim>\$(?>[^$\\]|\\.)++\$|\\\((?>[^\\]|\\[^()])*+\\\)|https?://[^ {}\\]+)"
    r"|(?P<command>\\(?:[A-Za-z]+|.|$))"
    r"|(?P<tie>~(?:(?<=[\w.,)}$]~)(?=[A-Za-z\\(\[$])|(?<=[A-Za-z]{2}[A-Za-z.}]~)(?=\d)))"
    r"|(?P<brace>[{}])"
    r"|(?P<text>.[^$\\~{}h]*)"
)
_ACCENTED = re.compile(r" ?(?:\{ ?(\\[ij]|[^\W\d_])? ?\}|(\\[ij]\b|[^\W\d_])(?:(?<=\\[ij]) )?)")
_GROUP = r"\{(?>[^{}]|\{(?>[^{}]|\{[^{}]*+\})*+\})*+\}"
_ARGUMENTS = {"*": re.compile(r"\*"), "[": re.compile(r"\[[^][]*+\]"), "{": re.compile(" ?" + _GROUP)}
_UNKNOWN_ARGUMENTS = re.compile(rf"(?:(?:\[[^][]*+\])?{_GROUP})*")
# A line that ends in a hyphen goes on with the same word, but for "short- and long-term".
_WRAPPED_HYPHEN = re.compile(r"-(?<=[a-z]{2}-)\r?\n(?!(?:and|n?or|to|but|as|vs|versus)\b)(?=[a-z])")
_GAPS = re.compile(f"{GAP}(?: ?{GAP})+")


def clean_abstract(text: str) -> str:
    """Returns one line of plain text. Inline maths stays as it was written."""
    text = " ".join(_WRAPPED_HYPHEN.sub("-", text).split())
    if "\\" not in text and "$$" not in text and not _TEX_WITHOUT_COMMANDS.search(text):
        return text
    return _GAPS.sub(GAP, " ".join("".join(_pieces(text)).split()))


def _pieces(text: str) -> list[str]:
    pieces: list[str] = []
    closers: list[str] = []  # what each open brace's partner becomes
    position, argument_at = 0, -1
    while piece := _PIECE.match(text, position):
        kind, written, position = piece.lastgroup, piece[0], piece.end()
        if kind == "command":
            written, position = _command(written, text, position)
            argument_at = position
        elif written == "{":
            # Other braces are meant to be seen, as in M_{CDM} and {10, 20}.
            is_markup = piece.start() == argument_at or text.startswith(("\\", ",}", "}"), position)
            written = "" if is_markup and not text.endswith(("_", "^"), 0, piece.start()) else "{"
            closers.append(written and "}")
        elif written == "}" and closers:
            written = closers.pop()
        elif kind == "text":
            written = with_ligatures(written)
        elif kind in ("display", "tie"):
            written = f" {GAP} " if kind == "display" else " "
        pieces.append(written)
    return pieces


def _command(name: str, text: str, position: int) -> tuple[str, int]:
    """Returns what a command leaves, and where the text goes on."""
    after_space = position + (name[-1].isalpha() and text.startswith(" ", position))
    if name in ACCENTS:
        found = _ACCENTED.match(text, position)
        letter = (found[1] or found[2] or "")[-1:] if found else ""
        return accented(name, letter) or GAP, found.end() if found else position
    if name in LETTERS:
        return LETTERS[name], after_space
    if name in SIGNS:
        return SIGNS[name], position
    if command := command_named(name):
        for kind in command.dropped:
            if argument := _ARGUMENTS[kind].match(text, position):
                position = argument.end()
        return command.leaves, position if command.dropped else after_space
    arguments = _UNKNOWN_ARGUMENTS.match(text, position)
    return GAP, arguments.end() if arguments and not reads_as_prose(arguments[0]) else position
