"""The runs of words that could be names or terms."""

from collections.abc import Iterator

import numpy as np

from gramtable_pipeline.entities.words import Spans, Trait, Words
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import MAX_PHRASE_TOKENS

TERM_WORDS = 4


def capitalised_spans(words: Words) -> tuple[Spans, Array]:
    """Finds the longest runs of capitalised words, and whether each starts a sentence, where any word has a capital."""
    capital, link = words.have(Trait.CAPITAL), words.have(Trait.NAME_LINK | Trait.CAPITAL_FUNCTION_WORD)
    link |= words.have(Trait.THE) & _before(words.have(Trait.OF))
    initial = words.have(Trait.INITIAL)
    capital &= ~initial | _after(capital)  # "in group A. The next"
    link &= ~_before(initial) | words.have(Trait.NAME_LINK)
    single = link & _before(capital) & _after(capital)
    double = link & _after(link) & _before(capital) & _after(_after(capital))
    inside = capital | single | double | _before(double)
    starts, stops = np.flatnonzero(inside & ~_before(inside)), np.flatnonzero(inside & ~_after(inside)) + 1
    fits = stops - starts <= MAX_PHRASE_TOKENS
    return Spans(starts[fits], (stops - starts)[fits]), _capital_by_position(words)[starts[fits]]


def term_spans(words: Words) -> Iterator[tuple[Spans, Array, Array]]:
    """Yields every window of content words, and whether a noun phrase could open and close where it does.

    Windows that could be only the first part of a term are among them, because association is measured between a term's
    parts.
    """
    content = words.have(Trait.TERM_START)
    inner = content | words.have(Trait.OF)
    opens = ~_before(content | words.have(Trait.BEFORE_VERB)) & ~_capital_by_position(words)
    closes = words.have(Trait.TERM_END) & ~_after(inner | words.have(Trait.POSSESSIVE))
    closes &= ~_before(words.have(Trait.PLURAL))  # "models struggle" is a clause
    starts = np.flatnonzero(content)
    for length in range(2, TERM_WORDS + 1):
        starts = starts[inner[starts + length - 1]]
        whole = starts[content[starts + length - 1]]
        yield Spans(whole, np.full(len(whole), length)), opens[whole], closes[whole + length - 1]


def _capital_by_position(words: Words) -> Array:
    plain_capital = words.have(Trait.CAPITAL) & ~words.have(Trait.OWN_CAPITAL)
    by_position: Array = plain_capital & _before(words.have(Trait.ENDS_SENTENCE))
    return by_position


def _before(mask: Array) -> Array:
    """Shifts a mask, so that it tells of the word before."""
    return np.roll(mask, 1)


def _after(mask: Array) -> Array:
    return np.roll(mask, -1)
