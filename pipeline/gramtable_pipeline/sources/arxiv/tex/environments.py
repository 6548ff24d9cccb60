"""Environments that hold no running text. Any other one is read as paragraphs."""

import re

from gramtable_pipeline.sources.arxiv.tex.commands import BREAK
from gramtable_pipeline.sources.arxiv.tex.macros import Definitions, Macro
from gramtable_pipeline.sources.arxiv.tex.prose import LASTING_GAP
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex, Stream
from gramtable_pipeline.sources.document import GAP

_SHORT, _LONG = 4, 100  # tokens of a macro that are looked at, so that each use costs little
_KINDS = (
    ("comment|filecontents|CCSXML", " "),
    (r"\w*bibliography|references|biblist|\w*keywords?|\w*biography\w*|icmlauthorlist|affiliations", BREAK),
    (
        r"equations?|\w*eqnarray\w*|(?:fl|x|xx)?align(?:at|ed)?|gather(?:ed)?|multline|displaymath|dmath"
        r"|empheq|split|cases|array|[pbvBV]?matrix|tikzcd|CD|prooftree|mathpar"
        r"|\w*verbatim|lstlisting|minted|alltt|(?:python|py)?code",
        f" {LASTING_GAP} ",
    ),
    (
        r"\w*(?:figure|table|picture)|\w*tabular\w?|(?:long)?tabu|\w*tblr|tabbing|algorithm\w*|listing|axis|forest"
        r"|circuitikz|quantikz|overpic|fmffile|tcblisting",
        f" {GAP} ",
    ),
)
_HOLES = [(re.compile(rf"\\begin\{{(?!restatable)(?:{names})\*?\}}", re.I), hole) for names, hole in _KINDS]
_WITHOUT_ARGUMENTS = re.compile(
    r"\\begin\{(?:proof|theorem|thm|lemma|lem|corollary|cor|proposition|prop|definition|defn|remark|example|claim"
    r"|tiny|scriptsize|footnotesize|small|large|em|it|bf|sloppypar|verse|acknowledge?ments?)\*?\}",
    re.IGNORECASE,
)


def opens_with_text(opener: str) -> bool:
    """Tells whether braces straight after this token hold text, and not a width or a setting."""
    return _WITHOUT_ARGUMENTS.fullmatch(opener) is not None


def left_by(opener: str) -> str | None:
    """Returns what stands for the environment that this token begins, or None if it is to be read."""
    return next((hole for pattern, hole in _HOLES if pattern.fullmatch(opener)), None)


def pass_over(stream: Stream, definitions: Definitions, opener: str, closer: str) -> None:
    """Drawings are programs, so nothing is obeyed but the macros that may stand for the closer."""
    depth = 1
    while written := stream.pop():
        token = definitions.meaning(written)
        if isinstance(token, Macro):
            if _may_delimit(token, definitions, (opener, closer, "$" if closer == "$$" else closer)):
                stream.push(token.expansion(stream))
            continue
        if token == "$" and closer == "$$" and stream.take("$"):
            return
        depth += (token == opener) - (token == closer)
        if not depth:
            return
    raise BadTex(f"{opener or closer} is never closed")


def _may_delimit(macro: Macro, definitions: Definitions, edges: tuple[str, ...]) -> bool:
    """Tells whether a macro holds one of `edges`, or is a short name for a macro that does."""
    inner = [definitions.meaning(token) for token in macro.body[:_SHORT]]
    bodies = [macro.body, *(other.body for other in inner if isinstance(other, Macro))]
    return any(edge in body[:_LONG] for body in bodies for edge in edges)
