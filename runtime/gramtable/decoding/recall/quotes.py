"""Finds the passages that a context is quoting word for word."""

import os
import re
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.answers import Excerpt
from gramtable.retrieval.passages import PassageReader
from gramtable_schemas.arrays import Array, sorted_distinct
from gramtable_schemas.passages import PassageRecord
from gramtable_schemas.words import UNSPACED

_QUOTED_TOKENS = 20  # a passage must hold a context's last so many
_LEAST_TOKENS = 7  # or the whole of a line that has at least so many
_LEAST_TERMS, _MOST_TOKENS = 3, 28  # it takes more tokens where so few would hold too few terms
_MOST_POSTINGS, _MOST_PASSAGES = 20_000, 32  # of a quotation's rarest term, and to compare it with
# The matching tokens at which a quotation is as likely to go on as not. One that fills its line is more likely meant.
_EVEN_TOKENS, _EVEN_TOKENS_OF_LINE = 18, 9
_LOG_ODDS_PER_TOKEN = 1.2
_REMEMBERED = 256
_WHOLE_WORDS = re.compile(f"[\\s{UNSPACED}](?s:.*)[\\s{UNSPACED}]")  # the outer two may be cut


class Quote(NamedTuple):
    """What may be the end of a quotation."""

    pieces: list[bytes]  # the spellings of the context's tokens
    tail: bytes
    line: int  # the tokens since the last line break
    keys: set[int]
    reach: int  # the most tokens that may belong to it


class Quotations:
    """Remembers terms that no passage and its next hold. In new text they rule the next few steps out, with no read."""

    def __init__(self) -> None:
        self._never_together: dict[int, set[int]] = {}  # by the rarest of them

    def quote_in(self, pieces: list[bytes], reader: PassageReader) -> Quote | None:
        latest = pieces[-_MOST_TOKENS:]
        line = next((back for back, piece in enumerate(reversed(latest)) if b"\n" in piece), len(pieces))
        most = min(line, len(latest)) if line >= _LEAST_TOKENS else len(latest)
        if most < _LEAST_TOKENS:
            return None
        for length in (*range(_QUOTED_TOKENS, most, 4), most):
            if len(keys := _keys_in(tail := b"".join(pieces[-length:]), reader)) >= _LEAST_TERMS:
                break
        known = self._never_together
        if not keys or any(known[key] <= keys for key in known.keys() & keys):
            return None
        return Quote(pieces, tail.lstrip(b" "), line, keys, most)

    def _holding(self, keys: set[int], reader: PassageReader) -> Array:
        """Finds the passages that hold all of some terms, then those that do with the next, unless each is common."""
        (rarest, first), *others = sorted(zip(reader.index.terms(keys), keys, strict=True))
        if rarest.passages > _MOST_POSTINGS:
            return np.empty(0, np.int64)
        own, tried = reader.index.postings(rarest, range(reader.count))[0], {first}
        numbers = sorted_distinct(np.append(own[own > 0] - 1, own))
        needs_next = own.take(own.searchsorted(numbers), mode="clip") != numbers
        for term, key in others:
            if not len(numbers):
                break
            pairs = np.minimum(numbers[:, None] + (0, 1), reader.count - 1)
            in_own, in_next = reader.index.frequencies(term, pairs.ravel()).reshape(-1, 2).T > 0
            numbers, needs_next = numbers[in_own | in_next], (needs_next | ~in_own)[in_own | in_next]
            tried.add(key)
        if not len(numbers):
            if len(self._never_together) >= _REMEMBERED:
                self._never_together = {}
            self._never_together[first] = tried
        return np.asarray(numbers[needs_next.argsort(kind="stable")])

    def _candidates(self, quote: Quote, reader: PassageReader) -> Array:
        """Finds the passages that may hold the quotation. Where its end is a stock phrase, its earlier words choose."""
        numbers = self._holding(quote.keys, reader)
        if len(numbers) > _MOST_PASSAGES:
            fewer = self._holding(quote.keys | _keys_in(b"".join(quote.pieces[-quote.reach :]), reader), reader)
            numbers = fewer if len(fewer) else numbers
        return numbers[:_MOST_PASSAGES]

    def sequels(self, quote: Quote, reader: PassageReader) -> list[Excerpt]:
        """Returns what follows the quotation in each passage that holds it. A weight is the log odds of that."""
        if not len(numbers := self._candidates(quote, reader)):
            return []
        backwards, found = b"".join(quote.pieces)[::-1], []
        read = sorted_distinct(np.append(numbers, numbers[numbers + 1 < reader.count] + 1))
        records = dict(zip(read.tolist(), reader.records(read), strict=True))
        for number in numbers.tolist():
            pieces, own_bytes = _with_sequel(records[number], records.get(number + 1), reader.spellings)
            text, start, best = b"".join(pieces), -1, (0, 0)
            while 0 <= (start := text.find(quote.tail, start + 1)) < own_bytes:
                stop = start + len(quote.tail)
                shared = os.path.commonprefix([backwards, text[:stop][::-1]])  # noqa: RUF071
                best = max(best, (len(shared), stop))
            if (stop := best[1]) and stop < len(text):
                tokens = sum(size <= best[0] + 1 for size in accumulate(map(len, reversed(quote.pieces))))
                lead = tokens - (_EVEN_TOKENS if tokens < quote.line else _EVEN_TOKENS_OF_LINE)
                cuts = [end - stop for end in accumulate(map(len, pieces))]
                found.append(Excerpt(text[stop:], cuts, number + (stop >= own_bytes), _LOG_ODDS_PER_TOKEN * lead))
        return found


def _with_sequel(
    record: PassageRecord, following: PassageRecord | None, spellings: list[bytes]
) -> tuple[list[bytes], int]:
    """Spells a passage and the next of its document, unless that repeats a table's header. Also measures the first."""
    pieces = list(map(spellings.__getitem__, record.tokens.tolist()))
    goes_on = (
        following and following.origin[:2] == record.origin[:2] and following.origin.place == record.origin.place + 1
    )
    sequel = list(map(spellings.__getitem__, following.tokens.tolist())) if following and goes_on else []
    return pieces + ([] if b"".join(sequel[:1]).startswith(b"|") else sequel), sum(map(len, pieces))


def _keys_in(text: bytes, reader: PassageReader) -> set[int]:
    whole = _WHOLE_WORDS.search(text.decode(errors="ignore"))
    return set(reader.analyzer.keys(whole[0])) if whole else set()
