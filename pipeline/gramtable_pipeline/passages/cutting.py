"""Cuts a document's tokens into passages: at headings and pages, then at paragraphs, lines, sentences and words."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array
from gramtable_schemas.markdown import Block, Kind, blocks_of
from gramtable_schemas.markup import plain_line
from gramtable_schemas.passages import PASSAGE_TOKENS
from gramtable_schemas.sentences import sentence_starts

# What begins at a token, from the worst place for a cut to the best. A kept sentence is inside a row or a code block.
_NOTHING, _KEPT_SENTENCE, _SENTENCE, _LINE, _PARAGRAPH, _PAGE = range(6)
_KEPT = bytes([_NOTHING]).ljust(256, bytes([_KEPT_SENTENCE]))
_LEAST_ROOM, _HEADING_CHARACTERS = 16, 300
_JOINED_TOKENS = 1 << 16  # `join` takes 80 bytes for each piece
_ROW, _PAGE_END = re.compile(rb".+\n?"), re.compile(rb"\f")
_WORDED = re.compile(rb"[0-9A-Za-z\x80-\xff]")
_MARKED = re.compile(rb"[^\0]")


class Cut(NamedTuple):
    tokens: Array  # after the header of the table that they continue
    sentences: Array  # the token at which each starts
    section: tuple[str, ...]
    page: int | None


class _Table(NamedTuple):
    rows: range  # of tokens
    header: Array


class Cutter:
    """Yields one document's passages. `lead` and `page` are those of a `Document`."""

    def __init__(
        self,
        tokens: Array,
        spellings: Sequence[bytes],
        tokenize: Callable[[str], Array],
        *,
        lead: str = "",
        page: int | None = None,
        is_code: bool = False,
        room: int = PASSAGE_TOKENS,
    ) -> None:
        self._room = max(_LEAST_ROOM, min(room, PASSAGE_TOKENS))
        self._tokens, self._spellings, self._tokenize, self._page = tokens, spellings, tokenize, page
        self._text, self._is_code, ends = bytearray(lead.encode()), is_code, array("i")
        for first in range(0, len(tokens), _JOINED_TOKENS):
            pieces = list(map(spellings.__getitem__, tokens[first : first + _JOINED_TOKENS].tolist()))
            ends.extend(islice(accumulate(map(len, pieces), initial=len(self._text)), 1, None))
            self._text += b"".join(pieces)
        self._token_at, self._starts = partial(bisect_right, ends), bytearray(len(tokens) + 1)
        for byte, line_breaks in sentence_starts(self._text):
            self._starts[self._token_at(byte)] = min(_SENTENCE + line_breaks, _PARAGRAPH)
        self._page_ends, self._first_word = array("i"), 0
        if page is not None:
            self._mark_pages(len(lead.encode()))

    def _mark_pages(self, first_byte: int) -> None:
        """A sentence that runs over a page's end stays whole, on the page where it starts."""
        word = _WORDED.search(self._text, first_byte)
        self._first_word = self._token_at(word.start()) if word else 0
        self._page_ends.extend(self._token_at(found.start()) for found in _PAGE_END.finditer(self._text, first_byte))
        for end in self._page_ends:
            if end > self._first_word and (found := _MARKED.search(self._starts, end, end + self._room)):
                self._starts[found.start()] = _PAGE

    def __iter__(self) -> Iterator[Cut]:
        start, body, section, tables = 0, 0, tuple[str, ...](), list[_Table]()
        for block in () if self._is_code else blocks_of(self._text):
            if block.kind is Kind.CODE:
                self._keep_whole(block.start, block.stop, self._room, _PARAGRAPH)
            elif block.kind is Kind.TABLE:
                tables.append(self._table(block))
            else:
                if _WORDED.search(
                    self._text, body, block.start
                ):  # a heading with no words under it stays with the next
                    yield from self._cuts(start, start := self._token_at(block.start), section, tables)
                    tables = []
                body = block.stop
                section = tuple(filter(None, (plain_line(text)[:_HEADING_CHARACTERS] for _, text in block.headings)))
        yield from self._cuts(start, len(self._tokens), section, tables)

    def _keep_whole(self, first_byte: int, stop_byte: int, room: int, edges: int) -> None:
        """Moves the cuts in a stretch of text to its edges, if it fits a passage."""
        first, stop, starts = self._token_at(first_byte), self._token_at(stop_byte), self._starts
        if stop - first <= room:
            starts[first + 1 : stop] = starts[first + 1 : stop].translate(_KEPT)
        starts[first], starts[stop] = max(starts[first], edges), max(starts[stop], edges)

    def _table(self, block: Block) -> _Table:
        header = self._tokenize(block.opening.decode(errors="replace") + "\n")
        if len(header) > self._room // 2:
            header = np.append(header[: self._room // 2 - 1], header[-1])
        rows = _ROW.finditer(self._text, block.start, block.stop)
        first_row = [row.end() for row in islice(rows, 3)][-1]  # it stays with the header and its rule
        self._keep_whole(block.start, first_row, self._room, _LINE)
        for row in rows:
            self._keep_whole(*row.span(), self._room - len(header), _LINE)
        is_led = self._token_at(block.start + len(block.opening) - 1) == 0
        return _Table(range(self._token_at(block.start) + (not is_led), self._token_at(block.stop)), header)

    def _cuts(self, start: int, stop: int, section: tuple[str, ...], tables: list[_Table]) -> Iterator[Cut]:
        while start < stop:
            around = bisect_right(tables, start, key=lambda table: table.rows.start) - 1
            header = tables[around].header if tables and start in tables[around].rows else self._tokens[:0]
            cut = self._next_cut(start, stop, self._room - len(header))
            inner = (len(header) + found.start() - start for found in _MARKED.finditer(self._starts, start, cut))
            tokens, sentences = np.concatenate([header, self._tokens[start:cut]]), sorted({0, len(header), *inner})
            yield Cut(tokens, np.array(sentences), section, self._page_of(start))
            start = cut

    def _page_of(self, start: int) -> int | None:
        return None if self._page is None else self._page + bisect_left(self._page_ends, max(start, self._first_word))

    def _next_cut(self, start: int, stop: int, room: int) -> int:
        """Takes the best kind of place that leaves a passage of some size, and the one that cuts most evenly."""
        starts, last = self._starts, start + room
        if (page := starts.find(_PAGE, start + 1, min(stop, last + 1))) > 0:
            return page
        if stop <= last:
            return stop
        even = start + -(-(stop - start) // -(-(stop - start) // room))
        for least in (start + room // 3, start + 1):
            for kind in (_PARAGRAPH, _LINE, _SENTENCE):
                nearest = starts.rfind(kind, least, even), starts.find(kind, even, last + 1)
                if places := [place for place in nearest if place >= 0]:
                    return min(places, key=lambda place: abs(place - even))
        pieces = [(place, self._spellings[self._tokens[place]]) for place in range(last, last - room // 2, -1)]
        characters = (place for place, piece in pieces if not b"\x80" <= piece < b"\xc0")
        return next((place for place, piece in pieces if piece.startswith(b" ")), next(characters, last))
