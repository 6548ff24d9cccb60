"""Finds where a document's sentences start, and cuts it there into passages."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.passages import PASSAGE_TOKENS

_SHORTENED = [
    "Mr",
    "Mrs",
    "Ms",
    "Dr",
    "Prof",
    "St",
    "Mt",
    "Jr",
    "Sr",
    "Gen",
    "Col",
    "Lt",
    "Rev",
    "Fig",
    "Eq",
    "No",
    "Inc",
    "Co",
    "vs",
    "al",
    "ca",
    "cf",
    "pp",
    "approx",
    "e.g",
    "i.e",
]
_CLOSERS = "(?:[\"')\\]]|”|’|」)*"  # noqa: RUF001
_BREAK = re.compile(
    (
        "[.!?](?<!\\b[A-Z]\\.)"
        + "".join(f"(?<!\\b{re.escape(word)}\\.)" for word in _SHORTENED)
        + f"{_CLOSERS}\\s+(?![a-z\\s])|(?:。|！|？){_CLOSERS}\\s*|\\n\\s*"  # noqa: RUF001
    ).encode()
)
_LINE_END, _LINE_START = rb"[\w,;)`\x80-\xff]", rb"[\w(\[\"'`\x80-\xff]|(?:#|//) [a-z]"  # of prose, or of a comment
_RUNS_ON = re.compile(rb"(?:(?<=%b)|(?<=%b[ \r]))\n *(?:%b)" % (_LINE_END, _LINE_END, _LINE_START))
_WRAPPED_BYTES = 50  # a shorter line was ended on purpose


def sentence_starts(text: bytes) -> Iterator[tuple[int, bool]]:
    """Yields the first byte of each sentence but the first, and whether it also starts a line.

    A line counts as a sentence, as in code and lists, unless it is prose that was wrapped.
    """
    line = 0
    for found in _BREAK.finditer(text):
        start, stop = found.span()
        starts_line, is_wrapped = b"\n" in found[0], False
        if found[0].startswith(b"\n") and start - line >= _WRAPPED_BYTES:
            is_wrapped = _RUNS_ON.match(text, start) is not None
        if starts_line:
            line = stop
        if not is_wrapped and stop < len(text):
            yield stop, starts_line


def cut_passages(tokens: Array, spellings: Sequence[bytes]) -> Iterator[tuple[Array, Array]]:
    """Yields each passage's tokens, and the places of its sentences among them."""
    pieces = list(map(spellings.__getitem__, tokens.tolist()))
    ends = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))[1:]
    found = np.array(list(sentence_starts(b"".join(pieces))), np.int64).reshape(-1, 2)
    places = ends.searchsorted(found[:, 0], "right")
    sentences, lines, cuts = np.unique(places), places[found[:, 1] > 0], [0]
    while len(tokens) - cuts[-1] > PASSAGE_TOKENS:
        cuts.append(_next_cut(cuts[-1], lines, sentences, pieces))
    for start, stop in pairwise([*cuts, len(tokens)]):
        inner = sentences[sentences.searchsorted(start, "right") : sentences.searchsorted(stop)]
        yield tokens[start:stop], np.append(0, inner - start)


def _next_cut(start: int, lines: Array, sentences: Array, pieces: list[bytes]) -> int:
    """Prefers the last line that leaves a passage of some size, then the last sentence, word or character."""
    last = start + PASSAGE_TOKENS
    for places, least in ((lines, PASSAGE_TOKENS // 3), (sentences, 1)):
        if (count := places.searchsorted(last, "right")) and places[count - 1] >= start + least:
            return int(places[count - 1])
    latest = range(last, start + PASSAGE_TOKENS // 2, -1)
    characters = (place for place in latest if not b"\x80" <= pieces[place] < b"\xc0")
    return next((place for place in latest if pieces[place].startswith(b" ")), next(characters, last))
