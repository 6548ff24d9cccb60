"""The last pass over a block: emphasis, entities, spaces, and the punctuation that dropped markup leaves."""

import html
import re
from html.entities import html5

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.marks import ANCHOR, ANCHOR_END, BLOCK, NOTE, SEAM, SOURCE

_STOPS = (".", "!", "?", "。", "।", "\N{FULLWIDTH EXCLAMATION MARK}", "\N{FULLWIDTH QUESTION MARK}")
_CLOSERS = f"\"')]”»」\N{RIGHT SINGLE QUOTATION MARK}{ANCHOR_END}"
_OPEN, _CLOSE = "(\\[\N{FULLWIDTH LEFT PARENTHESIS}", ")\\]\N{FULLWIDTH RIGHT PARENTHESIS}"
_SEPARATOR = " ,;:/、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}"
_SPACED_LETTER = r"[^\W\u0e00-\u0eff\u3000-\u9fff]"

_APOSTROPHES = re.compile("(''+)")
_ENTITY = re.compile(r"&(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|\w{2,32};)")
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_NOTES = re.compile(f"{NOTE}[ {NOTE}]*")
_NOTE_ALONE = re.compile(rf" ?\( ?{NOTE}[,; {NOTE}]*+\)")
_NOTE_BETWEEN_WORDS = re.compile(f"{NOTE}(?<=[\\w.,;:!?)”{ANCHOR_END}]{NOTE})(?={ANCHOR}?{_SPACED_LETTER})")
_BLOCK_BETWEEN_SENTENCES = re.compile(f"(?<=[.!?]) ?{BLOCK}[ {BLOCK}]*+(?={ANCHOR}?[A-Z])")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?<![.,] )(?=\)|[.,](?: (?!\.)|$))")
_OPENING_SEPARATOR = re.compile(r"\((?> ?[,;])++ ?|\( ")
_HOLES = re.compile(f"{GAP}(?>[{_SEPARATOR}]*+(?:or )?{GAP})++")
_HOLE_IN_BRACKETS = re.compile(f"[{_OPEN}][{_SEPARATOR}]*+{GAP}[{_SEPARATOR}]*+([{_CLOSE}])?")
_HOLE_ENDS_BRACKETS = re.compile(rf"[,;] ?{GAP}[,; ]*+(?=\))")


def ends_sentence(text: str) -> bool:
    return text.rstrip(_CLOSERS).endswith(_STOPS)


def tidy(text: str) -> str:
    if "''" in text:
        text = " ".join(map(_without_emphasis, text.split("\n")))
    text = text.replace("\n", " ").replace(SEAM, "").replace(SOURCE, "")
    if "&" in text:
        text = _ENTITY.sub(_decoded, text)
    if not text.isascii():
        text = _INVISIBLE.sub("", text)
    return "\n".join(filter(None, map(_tidy_line, text.split("\n")))) if "\n" in text else _tidy_line(text)


def _without_emphasis(line: str) -> str:
    """Removes the marks of bold and italics.

    If neither bold nor italics would close, one run of three is an apostrophe and italics: ''Time'''s.
    """
    pieces = _APOSTROPHES.split(line)
    runs = [len(run) for run in pieces[1::2]]
    kept = ["'" if run == 4 else "'" * (run - 5) for run in runs]
    if 3 in runs and sum(run > 2 for run in runs) % 2 and sum(run not in (3, 4) for run in runs) % 2:
        triples = [number for number, run in enumerate(runs) if run == 3]
        inside_word = (n for n in triples if pieces[2 * n][-1:].strip() and pieces[2 * n + 2][:1].isalpha())
        kept[next(inside_word, triples[0])] = "'"
    pieces[1::2] = kept
    return "".join(pieces)


def _decoded(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]) if entity[1][0] == "#" else html5.get(entity[1], entity[0])


def _tidy_line(line: str) -> str:
    """Mends a line's spaces and punctuation.

    Most lines need none of these patterns, and looking for a character is far quicker than trying one.
    """
    line = " ".join(line.split()).lstrip(f" {BLOCK}{NOTE}")
    if NOTE in line:
        line = _without_notes(line)
    line = _OPENING_SEPARATOR.sub("(", line).replace(" ()", f" {GAP}")
    if BLOCK in line:
        line = _BLOCK_BETWEEN_SENTENCES.sub(" ", line).replace(BLOCK, GAP)
    if GAP in line:
        line = _without_debris(line)
    line = line.replace(ANCHOR + ANCHOR_END, "").replace("  ", " ").strip()
    return _SPACE_BEFORE_PUNCTUATION.sub("", line) if " ," in line or " ." in line or " )" in line else line


def _without_notes(line: str) -> str:
    line = _NOTE_ALONE.sub(NOTE, line) if f"({NOTE}" in line else line
    line = _NOTES.sub(lambda notes: " " if " " in notes[0] else NOTE, line).replace(f" {NOTE};", ";")
    return _NOTE_BETWEEN_WORDS.sub(" ", line).replace(NOTE, "").replace("  ", " ")


def _without_debris(line: str) -> str:
    """Brackets and separators that held only what was dropped go with it, and so does a hole after the last stop."""
    line = _HOLE_IN_BRACKETS.sub(lambda found: GAP if found[1] else f"{found[0][0]}{GAP} ", _HOLES.sub(GAP, line))
    line = _HOLES.sub(GAP, _HOLE_ENDS_BRACKETS.sub(f" {GAP}", line))
    before = line.rstrip(f" {GAP}")
    return before if ends_sentence(before) else line
