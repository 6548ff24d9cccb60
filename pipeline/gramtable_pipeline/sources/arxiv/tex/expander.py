"""Tokens as TeX would act on them: definitions taken in, macros expanded, and conditionals decided."""

import operator
import re
from collections.abc import Callable

from gramtable_pipeline.sources.arxiv.tex.macros import Definitions, Macro
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex, Stream

_CONDITIONAL = re.compile(
    r"\\if(?:true|false|x|num|dim|odd|case|cat|defined|csname|[hmv]mode|inner|void|[hv]box|eof"
    r"|pdf|(?:pdf|xe|lua)tex|(?:PDF|Xe|Lua)TeX|@\w+|CLASS\w+)?"
)
_COMPARISON = re.compile(r"\s*(-?\d{1,12})\s*([<=>])\s*(-?\d{1,12})")
_RELATIONS = {"<": operator.lt, "=": operator.eq, ">": operator.gt}
_SHORT, _LONG = 4, 100  # tokens of a macro that are looked at, so that each use costs little


class Expander:
    def __init__(self, stream: Stream, is_built_in: Callable[[str], bool]) -> None:
        self.definitions = Definitions(stream, is_built_in)
        self.in_maths = False
        self._stream, self._is_built_in = stream, is_built_in

    def next(self) -> str:
        """Returns the next token after expansion, or an empty one at the end."""
        while (token := self._stream.pop()).startswith("\\"):
            meaning = self.definitions.meaning(token)
            if isinstance(meaning, Macro):
                self._stream.push(meaning.expansion(self._stream))
            elif reader := self.definitions.readers.get(meaning):
                reader()
            elif meaning == "\\else":
                self._skip_branch(("\\fi",))
            elif _CONDITIONAL.fullmatch(meaning):
                if not self._holds(meaning):
                    self._skip_branch(("\\else", "\\fi"))
            elif meaning != "\\fi":
                return meaning
        return token

    def pass_over(self, opener: str, closer: str) -> None:
        """Skips to `closer`. Drawings are programs, so nothing is obeyed but the macros that may stand for it."""
        depth = 1
        while written := self._stream.pop():
            token = self.definitions.meaning(written)
            if isinstance(token, Macro):
                if self._may_delimit(token, (opener, closer, "$" if closer == "$$" else closer)):
                    self._stream.push(token.expansion(self._stream))
                continue
            if token == "$" and closer == "$$" and self._stream.take("$"):
                return
            depth += (token == opener) - (token == closer)
            if not depth:
                return
        raise BadTex(f"{opener or closer} is never closed")

    def _may_delimit(self, macro: Macro, edges: tuple[str, ...]) -> bool:
        """Tells whether a macro holds one of `edges`, or is a short name for a macro that does."""
        inner = [self.definitions.meaning(token) for token in macro.body[:_SHORT]]
        bodies = [macro.body, *(other.body for other in inner if isinstance(other, Macro))]
        return any(edge in body[:_LONG] for body in bodies for edge in edges)

    def _holds(self, conditional: str) -> bool:
        """Decides a conditional. A test that only typesetting could answer is false."""
        if conditional == "\\ifdefined":
            name = self._stream.text_argument()
            return name in self.definitions.meanings or self._is_built_in(name)
        if conditional == "\\ifx":
            return self._meaning_of_next() == self._meaning_of_next()
        if conditional == "\\if":
            return self._character() == self._character()
        if conditional == "\\ifnum":
            return self._comparison_holds()
        return conditional in ("\\iftrue", "\\ifpdf") or (conditional == "\\ifmmode" and self.in_maths)

    def _meaning_of_next(self) -> Macro | str | None:
        self._stream.skip_spaces()
        name = self._stream.single()
        is_undefined = name.startswith("\\") and not self._is_built_in(name)
        return self.definitions.meanings.get(name, None if is_undefined else name)

    def _expand_next(self) -> None:
        while isinstance(meaning := self.definitions.meaning(self._stream.peek()), Macro):
            self._stream.pop()
            self._stream.push(meaning.expansion(self._stream))

    def _character(self) -> str:
        self._stream.skip_spaces()
        self._expand_next()
        return self._stream.single()

    def _comparison_holds(self) -> bool:
        written = ""
        for _ in range(5):  # two numbers, a relation and the spaces between them
            self._expand_next()
            if not re.match(r"[-\d\s<=>]", self._stream.peek()):
                break
            written += self._stream.pop()
            if found := _COMPARISON.match(written):
                self._stream.push([rest] if (rest := written[found.end() :]) else [])
                return bool(_RELATIONS[found[2]](int(found[1]), int(found[3])))
        return False

    def _skip_branch(self, ends: tuple[str, ...]) -> None:
        depth = 0
        while token := self._stream.pop():
            meaning = self.definitions.meaning(token)
            if token == "\\newif":
                self._stream.argument()
            elif isinstance(meaning, str) and meaning[0] == "\\":
                if depth == 0 and meaning in ends:
                    return
                depth += bool(_CONDITIONAL.fullmatch(meaning)) - (meaning == "\\fi")
        raise BadTex("a conditional is never closed by \\fi")
