"""The files that a paper pulls in."""

import posixpath
from collections.abc import Callable
from typing import NamedTuple

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex, Stream

Load = Callable[[str], str | None]  # the text of a file, by its path from the paper's folder

INPUT_COMMANDS = ("\\input", "\\include", "\\subfile", "\\subfileinclude")
IMPORT_COMMANDS = ("\\import", "\\subimport", "\\inputfrom", "\\subinputfrom", "\\includefrom", "\\subincludefrom")

_MOST_PATHS = 10_000


def paths_for(name: str, folder: str = "", suffix: str = ".tex") -> list[str]:
    """Lists where TeX would look for `name`, from a file in `folder`; but never outside the paper's own folder."""
    name = name.strip().strip('"')
    paths = (posixpath.normpath(posixpath.join(base, name + end)) for base in (folder, "") for end in (suffix, ""))
    return [path for path in dict.fromkeys(paths) if path.split("/")[0] not in ("", ".", "..") and "\0" not in path]


class _Open(NamedTuple):
    path: str
    folder: str  # searched first
    end: int  # the stream's length once the file is read


class Inputs:
    def __init__(self, stream: Stream, load: Load) -> None:
        self._stream, self._load = stream, load
        self._tokens: dict[str, list[str] | None] = {}
        self._open: list[_Open] = []

    def folder(self) -> str:
        while self._open and len(self._stream) <= self._open[-1].end:
            self._open.pop()
        return self._open[-1].folder if self._open else ""

    def enter(self, name: str, folder: str | None = None) -> bool:
        """Puts a file's tokens next in the stream, if it exists."""
        current = self.folder()
        folder = current if folder is None else folder
        for path in paths_for(name, folder):
            if (tokens := self._tokens_of(path)) is None:
                continue
            if any(file.path == path for file in self._open):
                raise BadTex(f"{path} inputs itself")
            if len(self._open) >= limits.MARKUP_DEPTH:
                raise BadTex(f"its inputs nest deeper than the limit of {limits.MARKUP_DEPTH}")
            self._open.append(_Open(path, folder, len(self._stream)))
            self._stream.push([*tokens, "\\space"])  # keeps the file open while its last command is read
            return True
        return False

    def leave(self) -> None:
        """Passes over the rest of the current file."""
        self.folder()
        while len(self._stream) > (self._open[-1].end if self._open else 0):
            self._stream.pop()

    def new_package(self, name: str) -> list[str] | None:
        """Returns the tokens of a style file of the paper's own, the first time it is asked for."""
        paths = paths_for(name, suffix=".sty")[:1]
        return self._tokens_of(paths[0]) if paths and paths[0] not in self._tokens else None

    def _tokens_of(self, path: str) -> list[str] | None:
        if path not in self._tokens:
            if len(self._tokens) == _MOST_PATHS:
                raise BadTex(f"it looks for more files than the limit of {_MOST_PATHS:,}")
            source = self._load(path)
            self._tokens[path] = None if source is None else self._stream.lexed(source)
        return self._tokens[path]
