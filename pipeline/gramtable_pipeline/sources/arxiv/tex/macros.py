"""A paper's own commands and environments: their definitions, and what a use of one stands for."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gramtable_pipeline.sources.arxiv.tex.lexer import PAR, is_command
from gramtable_pipeline.sources.arxiv.tex.stream import Stream

UNKNOWN = "\\?unknown"  # no file can spell it

# A body that programs TeX would leak its workings, or never end, if it were only substituted.
_PROGRAMMING = re.compile(r"\\(?:.*@.*[A-Za-z]|[A-Za-z]+@+|csname|expandafter|futurelet|loop|catcode|advance|setbox)")
_PARAMETER = re.compile(r"#[1-9]")


class Macro(NamedTuple):
    body: list[str]
    closers: tuple[str, ...] = ()  # for each parameter, the token that ends its argument, if any
    default: list[str] | None = None  # makes the first argument optional

    def expansion(self, stream: Stream) -> list[str]:
        arguments = []
        for index, closer in enumerate(self.closers):
            if index == 0 and self.default is not None:
                given = stream.optional()
                arguments.append(self.default if given is None else given)
            else:
                arguments.append(stream.until(closer) if closer else stream.argument())
        tokens = []
        for token in self.body:
            if token[0] != "#":
                tokens.append(token)
            elif token.startswith("##"):
                tokens.append(token[1:])
            elif token != "#" and int(token[1]) <= len(arguments):
                stream.charge(argument := arguments[int(token[1]) - 1])
                tokens += argument
        stream.charge(self.body)
        return tokens


class Definitions:
    """A paper's definitions. A name means a macro, or the built-in command that `\\let` made it a copy of."""

    def __init__(self, stream: Stream, is_built_in: Callable[[str], bool]) -> None:
        self.meanings: dict[str, Macro | str] = {}
        self._stream, self._is_built_in = stream, is_built_in
        self._from_package = False
        self.readers: dict[str, Callable[[], None]] = {
            **dict.fromkeys(("\\newcommand", "\\renewcommand", "\\DeclareRobustCommand"), self._new_command),
            **dict.fromkeys(("\\def", "\\gdef", "\\edef", "\\xdef"), self._def),
            **dict.fromkeys(("\\newenvironment", "\\renewenvironment"), self._new_environment),
            **dict.fromkeys(("\\NewDocumentCommand", "\\RenewDocumentCommand"), self._document_command),
            **dict.fromkeys(("\\lstnewenvironment", "\\DefineVerbatimEnvironment", "\\excludecomment"), self._hidden),
            "\\providecommand": lambda: self._new_command(replace=False),
            "\\DeclareMathOperator": self._operator,
            "\\DeclarePairedDelimiter": self._delimiters,
            "\\let": self._let,
            "\\newif": self._new_if,
        }

    def meaning(self, name: str) -> Macro | str:
        return self.meanings.get(name, name)

    def read_package(self, tokens: list[str]) -> None:
        """Takes a style file's new commands, and none of its layout."""
        end, self._from_package = len(self._stream), True
        self._stream.push(tokens)
        while len(self._stream) > end:
            if (token := self._stream.pop()) == "{":
                self._stream.until("}")
            elif reader := self.readers.get(token):
                reader()
        self._from_package = False

    def _define(self, name: str, macro: Macro) -> None:
        is_simple = not any(map(_PROGRAMMING.fullmatch, macro.body))
        if not name.startswith("\\") or (self._is_built_in(name) and (self._from_package or not is_simple)):
            return
        self.meanings[name] = macro if is_simple else macro._replace(body=[UNKNOWN])

    def _signature(self) -> Macro:
        count = "".join(self._stream.optional() or []).strip()
        closers = ("",) * int(count) if re.fullmatch("[1-9]", count) else ()
        return Macro([], closers, self._stream.optional() if closers else None)

    def _name(self) -> str:
        self._stream.take("*")
        return self._stream.text_argument()

    def _new_command(self, replace: bool = True) -> None:
        name, macro = self._name(), self._signature()._replace(body=self._stream.argument())
        if replace or not (name in self.meanings or self._is_built_in(name)):
            self._define(name, macro)

    def _new_environment(self) -> None:
        name, signature = self._name(), self._signature()
        begin, end = self._stream.argument(), self._stream.argument()
        if self._is_built_in(f"\\begin{{{name}}}"):
            return
        if any(map(_PROGRAMMING.fullmatch, begin + end)):
            begin, end = [PAR], [PAR]
        self._define(f"\\begin{{{name}}}", signature._replace(body=begin))
        self._define(f"\\end{{{name}}}", Macro(end))

    def _document_command(self) -> None:
        name, kinds, body = self._name(), self._stream.text_argument().replace(" ", ""), self._stream.argument()
        self._define(name, Macro(body, ("",) * len(kinds)) if re.fullmatch("m{0,9}", kinds) else Macro([UNKNOWN]))

    def _hidden(self) -> None:
        name = self._name()
        self.meanings |= {f"\\{edge}{{{name}}}": f"\\{edge}{{verbatim}}" for edge in ("begin", "end")}

    def _operator(self) -> None:
        self._define(self._name(), Macro(["\\operatorname", "{", *self._stream.argument(), "}"]))

    def _delimiters(self) -> None:
        name, left, right = self._name(), self._stream.argument(), self._stream.argument()
        self._define(name, Macro([*left, "#1", *right], ("",)))

    def _def(self) -> None:
        self._stream.skip_spaces()
        if (name := self._stream.pop()) == "\\csname":
            self._stream.until("\\endcsname")
            name = ""
        closers: list[str] = []
        is_plain = True
        for token in self._stream.until("{"):
            if _PARAMETER.fullmatch(token):
                closers.append("")
            elif closers and not closers[-1] and is_command(token):
                closers[-1] = token
            elif not token.isspace():
                is_plain = False
        body = self._stream.until("}")
        if name in body and name in self.meanings:  # \edef\list{\list, more} means the earlier \list
            return
        if is_plain or not self._is_built_in(name):
            self._define(name, Macro(body, tuple(closers)) if is_plain else Macro([UNKNOWN]))

    def _let(self) -> None:
        name = self._stream.text_argument()
        self._stream.skip_spaces()
        self._stream.take("=")
        self._stream.skip_spaces()
        other = self._stream.single()
        # Setting a known command to \relax only clears the way for a new definition.
        if self._is_built_in(name) and (self._from_package or other in ("\\relax", "\\undefined") or "@" in other):
            return
        if name.startswith("\\") and other:
            self.meanings[name] = self.meaning(other) if is_command(other) else UNKNOWN

    def _new_if(self) -> None:
        name = self._stream.text_argument()
        if name.startswith("\\if"):
            self.meanings[name] = "\\iffalse"
            for value in ("true", "false"):
                self.meanings[f"\\{name[3:]}{value}"] = Macro(["\\let", name, f"\\if{value}"])
