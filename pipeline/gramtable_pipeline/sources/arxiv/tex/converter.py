"""From a paper's source to its title and text."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv.tex import commands
from gramtable_pipeline.sources.arxiv.tex.commands import BREAK, LASTING_GAP, Command, command_named
from gramtable_pipeline.sources.arxiv.tex.expander import Expander
from gramtable_pipeline.sources.arxiv.tex.inputs import IMPORT_COMMANDS, INPUT_COMMANDS, Inputs, Load
from gramtable_pipeline.sources.arxiv.tex.lexer import PAR, is_command, is_text, literal, tokens_of
from gramtable_pipeline.sources.arxiv.tex.maths import inline_maths
from gramtable_pipeline.sources.arxiv.tex.prose import Prose
from gramtable_pipeline.sources.arxiv.tex.stream import TOO_DEEP, BadTex, Stream
from gramtable_pipeline.sources.arxiv.tex.symbols import ACCENTS, LETTERS, SIGNS, accented
from gramtable_pipeline.sources.document import GAP

_PRELUDE = list(tokens_of(commands.PRELUDE))
_LENGTH = re.compile(r" ?(?:to|plus|minus|=)? ?-?[\d.]+ ?(?:true ?)?(?:pt|em|ex|cm|mm|in|pc|bp|fill?)\b|=-?[\d.]+")
_SWITCH = Command("")  # such as \it, whose name the next space only ends
_FILE_NAME = re.compile(r"\S+")


def convert(name: str, load: Load) -> tuple[str, str]:
    """Returns a paper's title, and its text, which begins with the title. Raises BadTex."""
    return _Converter(load).run(name)


class _Converter:
    def __init__(self, load: Load) -> None:
        self._stream = Stream()
        self._inputs = Inputs(self._stream, load)
        self._expander = Expander(self._stream, self._is_built_in)
        self._prose = Prose()
        self._title: list[str] = []
        self._braces = self._open_documents = 0
        self._in_preamble = self._in_abstract = False
        self._actions: dict[str, Callable[[], object]] = {
            "{": partial(self._nest, 1),
            "}": partial(self._nest, -1),
            "~": partial(self._write, " "),
            "&": partial(self._write, f" {GAP} "),
            "$": self._dollar,
            "\\(": partial(self._maths, "\\)"),
            "\\begin{math}": partial(self._maths, "\\end{math}"),
            "\\ensuremath": self._ensure_maths,
            "\\[": partial(self._pass_over, "\\[", "\\]", f" {LASTING_GAP} "),
            "\\begin{document}": self._begin_document,
            "\\end{document}": self._end_document,
            "\\begin{abstract}": partial(self._set_abstract, True),
            "\\end{abstract}": partial(self._set_abstract, False),
            "\\abstract": self._abstract,
            "\\item": self._item,
            "\\twocolumn": lambda: self._stream.push([PAR, *(self._stream.optional() or []), PAR]),
            "\\endinput": self._inputs.leave,
            **dict.fromkeys(("\\documentclass", "\\documentstyle"), self._begin_preamble),
            **dict.fromkeys(("\\usepackage", "\\RequirePackage"), self._use_packages),
            **dict.fromkeys(("\\title", "\\icmltitle"), self._keep_title),
            **dict.fromkeys(commands.HEADINGS, self._heading),
            **dict.fromkeys(INPUT_COMMANDS, self._input),
            **{name: partial(self._import, name.startswith("\\sub")) for name in IMPORT_COMMANDS},
        }

    def run(self, name: str) -> tuple[str, str]:
        if not self._inputs.enter(name):
            raise BadTex("it is not text, or is too long to be a paper")
        self._stream.push(_PRELUDE)
        body = self._paragraphs()
        if self._in_preamble and not body:
            raise BadTex("it has no \\begin{document}")
        # Last, because a title may use macros that are defined after it.
        self._prose, self._in_preamble = Prose(), False
        self._stream.push(self._title)
        title = " ".join(self._paragraphs())
        return title, "\n\n".join([title, *body] if title else body)

    def _paragraphs(self) -> list[str]:
        while token := self._expander.next():
            if action := self._actions.get(token):
                action()
            elif is_command(token):
                self._command(token)
            else:
                self._write(GAP if token[0] == "#" else token)
        return self._prose.paragraphs()

    def _is_built_in(self, name: str) -> bool:
        tables = (self._actions, ACCENTS, LETTERS, SIGNS)
        return any(name in table for table in tables) or bool(command_named(name) or commands.left_by_environment(name))

    def _write(self, text: str) -> None:
        if self._in_abstract or not self._in_preamble:
            self._prose.add(text)

    def _nest(self, step: int) -> None:
        self._braces = max(0, self._braces + step)
        if self._braces > limits.MARKUP_DEPTH:
            raise BadTex(TOO_DEEP)

    def _command(self, name: str) -> None:
        if name in ACCENTS:
            self._accent(name)
        elif name in LETTERS:
            self._write(literal(LETTERS[name]))
            self._stream.skip_spaces()
        elif name in SIGNS:
            self._write(SIGNS[name])
        elif command := command_named(name):
            self._stream.drop(command.dropped)
            self._write(command.leaves)
            if command == _SWITCH and name[-1].isalpha() and name != "\\xspace":
                self._stream.skip_spaces()
        elif (hole := commands.left_by_environment(name)) is not None:
            self._pass_over(name, name.replace("begin", "end", 1), hole)
        elif name.startswith("\\end{"):
            self._write(BREAK)
        elif name.startswith("\\begin{"):
            self._write(BREAK)
            self._stream.drop("[")
            if not commands.opens_with_text(name):
                self._drop_unknown_arguments()
        else:
            self._write(GAP)
            self._drop_unknown_arguments()

    def _drop_unknown_arguments(self) -> None:
        stream = self._stream
        if stream.peek() == "*":
            stream.pop()
        while length := _LENGTH.match(stream.peek()):
            stream.take(length[0])
        while stream.peek() == "{" or (stream.peek() == "[" and stream.optional() is not None):
            if stream.take("{"):
                argument = stream.until("}")
                if not self._in_preamble and commands.reads_as_prose("".join(argument)):
                    stream.push(["{", *argument, "}", GAP])
                    return

    def _accent(self, accent: str) -> None:
        self._stream.skip_spaces()
        is_bare = self._stream.peek() in LETTERS
        argument = "".join(LETTERS.get(token, token) for token in self._stream.argument()).strip()
        if is_bare:
            self._stream.skip_spaces()
        if argument.isalpha() or not argument:
            self._write(accented(accent, argument[:1]) + argument[1:])
        else:
            self._write(GAP)

    def _dollar(self) -> None:
        if self._stream.take("$"):
            self._pass_over("", "$$", f" {LASTING_GAP} ")
        else:
            self._maths("$")

    def _maths(self, closer: str) -> None:
        self._write(inline_maths(self._stream, self._expander, closer))

    def _ensure_maths(self) -> None:
        self._stream.push([*self._stream.argument(), "\\)"])
        self._maths("\\)")

    def _pass_over(self, opener: str, closer: str, hole: str) -> None:
        self._expander.pass_over(opener, closer)
        self._write(hole)

    def _begin_preamble(self) -> None:
        self._stream.drop("[{")
        if not self._open_documents:
            self._prose = Prose()  # mail headers and notes to the typesetter
        self._in_preamble = True

    def _begin_document(self) -> None:
        self._open_documents += 1
        self._in_preamble = False
        self._write(BREAK)

    def _end_document(self) -> None:
        """Ends a document, and the paper too unless this was a subfile inside another."""
        self._open_documents -= 1
        self._inputs.leave()
        while self._open_documents <= 0 and self._stream.pop():
            pass

    def _set_abstract(self, inside: bool) -> None:
        self._in_abstract = inside
        self._prose.add(BREAK)

    def _abstract(self) -> None:
        self._stream.skip_spaces()
        tokens: list[str] = []
        while self._stream.peek() == "{":  # some journals have an argument for each part
            tokens += [*self._stream.argument(), " "]
            self._stream.skip_spaces()
        self._stream.push(["\\begin{abstract}", *tokens, "\\end{abstract}"])

    def _keep_title(self) -> None:
        self._stream.drop("*[")
        title = self._stream.argument()
        self._title = self._title or title

    def _heading(self) -> None:
        self._stream.drop("*[")
        self._stream.push([PAR, *self._stream.argument(), PAR])

    def _item(self) -> None:
        self._stream.push([PAR, *(self._stream.optional() or []), " "])

    def _use_packages(self) -> None:
        self._stream.drop("[")
        for name in self._stream.text_argument().split(","):
            if tokens := self._inputs.new_package(name):
                self._expander.definitions.read_package(tokens)

    def _file_name(self) -> str:
        self._stream.take("*")
        self._stream.skip_spaces()
        if (bare := _FILE_NAME.match(self._stream.peek())) and is_text(bare[0]):
            self._stream.take(bare[0])
            return bare[0]
        self._stream.push([*self._stream.argument(), PAR])
        return "".join(iter(lambda: self._expander.next() or PAR, PAR)).replace("\\_", "_")

    def _input(self, folder: str | None = None) -> None:
        if not self._inputs.enter(self._file_name(), folder):
            self._write(f" {LASTING_GAP} ")

    def _import(self, is_relative: bool) -> None:
        self._input(posixpath.join(self._inputs.folder() if is_relative else "", self._file_name()))
