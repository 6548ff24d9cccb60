"""Collects a paper's text, and sets it out in paragraphs."""

import re
import unicodedata

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv.tex.commands import BREAK, LASTING_GAP
from gramtable_pipeline.sources.arxiv.tex.lexer import as_written
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex
from gramtable_pipeline.sources.arxiv.tex.symbols import with_ligatures
from gramtable_pipeline.sources.document import GAP

_GAPS = re.compile(f"{GAP}(?:[ ,;]{{0,2}}{GAP})+")
_SPACE_BEFORE_STOP = re.compile(r" (?=[,.;:](?: |$))")
_CONTENT = re.compile(rf"[^\W_]|{LASTING_GAP}")


class Prose:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._characters = 0

    def add(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > limits.RECORD_CHARACTERS:
            raise BadTex(limits.TOO_LONG)
        self._pieces.append(text)

    def paragraphs(self) -> list[str]:
        paragraphs: list[str] = []
        for written in filter(_CONTENT.search, "".join(self._pieces).split(BREAK)):
            text = _GAPS.sub(GAP, " ".join(written.replace(LASTING_GAP, GAP).split()))
            text = unicodedata.normalize("NFC", as_written(with_ligatures(_SPACE_BEFORE_STOP.sub("", text))))
            if text != GAP or paragraphs[-1:] != [GAP]:
                paragraphs.append(text)
        return paragraphs
