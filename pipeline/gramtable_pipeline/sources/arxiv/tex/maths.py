"""Inline maths, which stays as TeX. The paper's own macros are expanded, as they mean nothing outside it."""

import re

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv.tex.commands import command_named
from gramtable_pipeline.sources.arxiv.tex.expander import Expander
from gramtable_pipeline.sources.arxiv.tex.lexer import PAR, literal
from gramtable_pipeline.sources.arxiv.tex.macros import UNKNOWN
from gramtable_pipeline.sources.arxiv.tex.stream import TOO_DEEP, BadTex, Stream
from gramtable_pipeline.sources.document import GAP

_LONGEST = 1000  # characters; a longer formula is a display in all but name
_SILENT = ("\\xspace", "\\protect", "\\relax", "\\allowbreak")
_CONTROL_WORD = re.compile(r"\\[A-Za-z]+")


def inline_maths(stream: Stream, expander: Expander, closer: str) -> str:
    """Reads up to `closer`. A formula that is unclosed or can't be kept whole leaves a gap."""
    tokens: list[str] = []
    depth, expander.in_maths = 0, True
    while (token := expander.next()) not in ("", PAR, "\\end{document}") and (depth or token != closer):
        depth += (token == "{") - (token == "}")
        if depth > limits.MARKUP_DEPTH:
            raise BadTex(TOO_DEEP)
        if depth < 0:
            break
        if token == "\\label":
            stream.argument()
        elif token == "\\ensuremath":
            stream.push(stream.argument())
        elif token not in _SILENT:
            tokens.append(token)
    expander.in_maths = False
    if token != closer:
        stream.push([token] if token else [])
        return GAP
    if sum(map(len, tokens)) > _LONGEST or any(map(_is_hole, tokens)):
        return GAP
    formula = _joined(tokens).strip()
    return literal(f"${formula}$") if formula else ""


def _is_hole(token: str) -> bool:
    command = command_named(token)
    return token in (UNKNOWN, "\\footnote") or (command is not None and command.leaves == GAP)


def _joined(tokens: list[str]) -> str:
    """Joins tokens, with a space where expansion has put a letter straight after a command's name."""
    return "".join(
        " " + token if token[0].isalpha() and _CONTROL_WORD.fullmatch(before) else token
        for before, token in zip(["", *tokens], tokens, strict=False)
    )
