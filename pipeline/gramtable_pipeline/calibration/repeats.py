"""Finds the spans of a text that repeat a table's corpus or earlier text: footers, licence headers and copies.

The table itself is the witness, so this serves any text and any table, with no pass over the corpus.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gramtable.phrases.index import longest_of
from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.mining.shingles import covered, shingles
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_LEAST_CONFIRMED = 10  # with fewer, the stock phrases of a field would go too, and they are a real gain
_MOST_APART = 16  # a pruned table has no verdict on the ordinary text between a header and a footer


class Verdicts(NamedTuple):
    """Places in a text, ascending."""

    confirmed: Array
    phrase_starts: Array  # of the phrase before each confirmed token
    refuted: Array


class Marked(NamedTuple):
    """A document's token stream, and which of its tokens are in repeated spans."""

    tokens: Array
    in_corpus: Array
    in_earlier: Array

    @property
    def is_new(self) -> Array:
        is_new: Array = ~self.in_corpus & ~self.in_earlier & (self.tokens != BOUNDARY)
        return is_new


def verdicts_on(reader: PhraseReader, tokens: Array) -> Verdicts:
    """Checks each token against the continuations of the longest n-gram before it.

    A passage that the corpus has once leaves no phrase of its own, but its tokens are among the continuations. So where
    a phrase's list is complete, it confirms or refutes the next token. New text is soon refuted.
    """
    matches = reader.index.matches(tokens, np.arange(len(tokens)))[:-1, : reader.index.max_order]
    longest = longest_of(matches)
    places = np.flatnonzero((longest >= 0) & (tokens[1:] != BOUNDARY)) + 1
    found = reader.continuations(longest[places - 1])
    owners = np.repeat(np.arange(len(places)), found.kept)
    is_listed = np.bincount(owners, found.tokens == tokens[places][owners], len(places)) > 0
    is_complete = found.kept == found.distinct
    confirmed = places[is_complete & is_listed]
    return Verdicts(confirmed, confirmed - (matches[confirmed - 1] >= 0).sum(1), places[is_complete & ~is_listed])


def mark_repeats(reader: PhraseReader, documents: Iterable[Array]) -> Iterator[Marked]:
    seen: set[int] = set()
    for tokens in documents:
        hashes = shingles(tokens).tolist()
        in_earlier = covered(tokens, np.array([each in seen for each in hashes], bool))
        yield Marked(tokens, in_counted_corpus(reader, tokens), in_earlier)
        seen.update(hashes)


def in_counted_corpus(reader: PhraseReader, tokens: Array) -> Array:
    """Marks the long runs of confirmed tokens that no refuted one breaks."""
    confirmed, phrase_starts, refuted = verdicts_on(reader, tokens)
    breaks = np.flatnonzero((np.diff(confirmed) > _MOST_APART) | (np.diff(refuted.searchsorted(confirmed)) > 0)) + 1
    firsts, stops = np.append(0, breaks), np.append(breaks, len(confirmed))
    is_long, marks = stops - firsts >= _LEAST_CONFIRMED, np.zeros(len(tokens), bool)
    for first, stop in zip(firsts[is_long], stops[is_long], strict=True):
        marks[phrase_starts[first] : confirmed[stop - 1] + 1] = True
    return marks
