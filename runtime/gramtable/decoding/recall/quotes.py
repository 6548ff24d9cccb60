"""Finds the passages that a context is quoting word for word."""

import os
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.answers import Excerpt
from gramtable.phrases.passages import PassageReader
from gramtable_schemas.postings import ABSENT, decode_entries
from gramtable_schemas.words import WORD, pair_key, word_key

QUOTED_TOKENS = 12  # a passage must hold a context's last so many
_LEAST_TOKENS = 7  # or the whole of a line that has at least so many
_LEAST_WORDS, _MOST_TOKENS = 3, 28  # it takes more tokens where so few would hold too few words
_MOST_PASSAGES = 3
# The matching tokens at which a quotation is as likely to go on as not. One that fills its line is more likely meant.
_EVEN_TOKENS, _EVEN_TOKENS_OF_LINE = 18, 9
_LOG_ODDS_PER_TOKEN = 1.2


class Quote(NamedTuple):
    """What may be the end of a quotation."""

    pieces: list[bytes]  # the spellings of the context's tokens
    tail: bytes
    line: int  # the tokens since the last line break
    keys: list[int]


def quote_in(pieces: list[bytes]) -> Quote | None:
    latest = pieces[-_MOST_TOKENS:]
    line = next((back for back, piece in enumerate(reversed(latest)) if b"\n" in piece), len(pieces))
    most = min(line, len(latest)) if line >= _LEAST_TOKENS else len(latest)
    if most < _LEAST_TOKENS:
        return None
    for length in (*range(QUOTED_TOKENS, most, 4), most):
        tail = b"".join(pieces[-length:]).lstrip(b" ")
        if len(found := WORD.findall(tail.decode(errors="replace"))[1:-1]) >= _LEAST_WORDS:  # the outer two may be cut
            break
    words = list(map(word_key, found))
    keys = list(map(pair_key, words, words[1:])) if len(words) > 1 else words
    return Quote(pieces, tail, line, keys) if keys else None


def quoted_by(quote: Quote, entries: list[bytes], reader: PassageReader) -> list[Excerpt]:
    """Returns what follows the quotation in each passage that holds it. The weights are log odds that it goes on so."""
    if ABSENT in entries:
        return []
    passages = decode_entries(entries).passages
    lists = [passages.run(key) for key in np.flatnonzero(passages.lengths).tolist()]
    ids = reduce(np.intersect1d, lists)[:_MOST_PASSAGES] if lists else np.empty(0, np.int64)
    backwards, found = b"".join(quote.pieces)[::-1], []
    for number, record in zip(ids.tolist(), reader.records(ids) if len(ids) else (), strict=True):
        pieces = list(map(reader.spellings.__getitem__, record.tokens.tolist()))
        text, start, best = b"".join(pieces), -1, (0, 0)
        while (start := text.find(quote.tail, start + 1)) >= 0:
            stop = start + len(quote.tail)
            shared = os.path.commonprefix([backwards, text[:stop][::-1]])  # noqa: RUF071
            best = max(best, (len(shared), stop))
        if (stop := best[1]) and stop < len(text):
            tokens = sum(size <= best[0] + 1 for size in accumulate(map(len, reversed(quote.pieces))))
            log_odds = _LOG_ODDS_PER_TOKEN * (tokens - (_EVEN_TOKENS if tokens < quote.line else _EVEN_TOKENS_OF_LINE))
            found.append(Excerpt(text[stop:], [end - stop for end in accumulate(map(len, pieces))], number, log_odds))
    return found
