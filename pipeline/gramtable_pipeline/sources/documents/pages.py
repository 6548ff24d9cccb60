"""Joins pages into one text, without what only the typesetting put there."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from functools import cache
from typing import Any

_EDGE_LINES, _LONGEST_RUNNING_LINE = 2, 150
_MARGIN = 0.17  # of a page's height, as wide as TeX sets it
_MOST_OFFSET = 50  # a larger number that rises with the page is likelier an invoice's
_NUMBER = re.compile(r"\d{1,5}")
_REST_OF_SENTENCE = re.compile(r"[^\n]{1,400}?[.!?](?=\s|\Z)\s*")
_BROKEN_WORD = re.compile(r"\b(\w++)\ufffe(\w+)")  # PDFium's mark for a hyphen at the end of a line
_WORD = re.compile(r"\w+")


def as_typeset(pdf: bytes) -> tuple[str, dict[int, set[str]]]:
    """Returns what xberg doesn't tell: the text with its lines' ends, and the words in each page's margins."""
    import pypdfium2

    texts, margins = [], {}
    with pypdfium2.PdfDocument(pdf) as document:
        for number, page in enumerate(document, 1):
            text, (_, bottom, _, top) = page.get_textpage(), page.get_bbox()
            texts.append(text.get_text_range())
            margin = _MARGIN * (top - bottom)
            edges = text.get_text_bounded(bottom=top - margin), text.get_text_bounded(top=bottom + margin)
            margins[number] = set(_WORD.findall(" ".join(edges)))
    return "\n".join(texts), margins


def without_running_lines(pages: Mapping[int, str], margins: Mapping[int, set[str]]) -> dict[int, str]:
    """Drops the lines in the margins that three pages share, or all, but for the page's number.

    The first page keeps its own top, which may be the only place that names the document.
    """
    blocks = {number: text.split("\n\n") for number, text in pages.items()}
    for edge in (0, -1) * _EDGE_LINES if len(pages) > 1 else ():
        lines = {number: own[edge] for number, own in blocks.items() if len(own) > 1}
        forms = {n: _forms(line, n) for n, line in lines.items() if margins[n].issuperset(_WORD.findall(line))}
        counts = Counter(form for own in forms.values() for form in own)
        for number, own in forms.items():
            if any(counts[form] >= min(3, len(pages)) for form in own) and (edge or number > min(pages)):
                del blocks[number][edge]
    return {number: "\n\n".join(own) for number, own in blocks.items()}


def _forms(line: str, page: int) -> set[tuple[Any, ...]]:
    """Spells a line as it is, and with each of its numbers as an offset from the page's."""
    if len(line) > _LONGEST_RUNNING_LINE or "\n" in line or line.startswith("#"):
        return set()
    numbers = (at for at in _NUMBER.finditer(line) if int(at[0]) - page < _MOST_OFFSET or at[0] == line)
    return {(line,), *((line[: at.start()], int(at[0]) - page, line[at.end() :]) for at in numbers)}


def joined(pages: Mapping[int, str], flows: bool) -> tuple[str, int]:
    """Parts pages by form feeds, and returns the first one's number. If text `flows`, no sentence is parted."""
    filled = {number: text.replace("\f", "\n").strip() for number, text in pages.items() if text.strip()}
    first = min(filled, default=1)
    texts = [filled.get(number, "") for number in range(first, max(filled, default=0) + 1)]
    for at in range(1, len(texts)) if flows else ():
        if texts[at - 1][-1:].isalpha() and texts[at][:1].islower() and (rest := _REST_OF_SENTENCE.match(texts[at])):
            texts[at - 1], texts[at] = f"{texts[at - 1]} {rest[0].rstrip()}", texts[at][rest.end() :]
    return "\n\f\n".join(texts), first


def with_hyphens(text: str, typeset: str) -> str:
    """Gives "twenty-five" back the hyphen that xberg drops at a line's end."""
    if "\ufffe" not in typeset:
        return text
    seen = set(_WORD.findall(_BROKEN_WORD.sub(" ", typeset).lower()))

    def is_word(word: str) -> bool:
        return word.lower() in seen or word.lower() in _english()

    broken = _BROKEN_WORD.findall(typeset)
    compounds = {a + b: f"{a}-{b}" for a, b in broken if is_word(a) and is_word(b) and not is_word(a + b)}
    return _WORD.sub(lambda word: compounds.get(word[0], word[0]), text) if compounds else text


@cache
def _english() -> Container[str]:
    from spellchecker import SpellChecker

    return SpellChecker().word_frequency.dictionary
