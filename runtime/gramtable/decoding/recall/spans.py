"""Lists the runs of words in a sentence that could answer a question, with the scorer's features for each."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.grammar import FIRST_FUNCTION_KIND, Asks, Kind, kind_of
from gramtable.decoding.recall.sentences import BestSentences, Question, Sentence
from gramtable_schemas.arrays import Array
from gramtable_schemas.words import WORD

MOST_WORDS = 7
_DECAYS = np.array([1.5, 5.0, 15.0])  # in words


class Gap(IntEnum):
    """What stands between two words."""

    SPACE, JOINT, COMMA, OPENING, CLOSING, STOP = range(6)


class Words(NamedTuple):
    """The words of some sentences, end to end."""

    starts: Array  # in their sentence's text
    stops: Array
    kinds: Array
    gaps: Array  # before each, and after the last
    sentences: Array


class Spans(NamedTuple):
    words: Words
    firsts: Array
    lasts: Array
    features: Array


def words_of(sentences: list[Sentence]) -> Words:
    rows = []
    for number, sentence in enumerate(sentences):
        stop = 0
        for found in WORD.finditer(sentence.text):
            gap = _gap(sentence.text[stop : found.start()]) if stop else Gap.STOP
            rows.append((found.start(), stop := found.end(), kind_of(found[0]), gap, number))
    starts, stops, kinds, gaps, owners = np.array(rows).reshape(-1, 5).T
    return Words(starts, stops, kinds, np.append(gaps, Gap.STOP), owners)


def _gap(text: str) -> Gap:
    mark = text.strip()
    if mark in ("", "$", "£", "€", "%", ".", "&") and (text != mark or not text):
        return Gap.SPACE
    if text == mark and len(mark) == 1 and mark.isascii() == (mark not in "–’"):  # noqa: RUF001
        return Gap.SPACE if mark in "'’" else Gap.JOINT  # noqa: RUF001
    if mark in (",", "%,", "，", "、"):  # noqa: RUF001
        return Gap.COMMA
    if text[-1] in '(["“`':
        return Gap.OPENING
    return Gap.CLOSING if text[0] in ')]"”`' else Gap.STOP


def spans_of(question: Question, fit: BestSentences) -> Spans:
    words = words_of(fit.sentences)
    _, _, kinds, gaps, owners = words
    keys = [key for sentence in fit.sentences for key in sentence.keys]
    shares, is_content = np.array([fit.shares.get(key, 0) for key in keys]), kinds < FIRST_FUNCTION_KIND

    firsts = np.flatnonzero(is_content & (gaps[:-1] != Gap.JOINT)).repeat(MOST_WORDS)
    lasts = firsts + np.arange(len(firsts)) % MOST_WORDS
    firsts, lasts = firsts[lasts < len(keys)], lasts[lasts < len(keys)]

    def within(values: Array, skipped: int = 0) -> Array:
        sums = np.append(0, values.cumsum())
        return np.asarray(sums[lasts + 1] - sums[firsts + skipped])

    is_new = is_content & (shares == 0)
    is_whole = is_content[lasts] & (gaps[lasts + 1] != Gap.JOINT) & (within(gaps[:-1] >= Gap.OPENING, 1) == 0)
    chosen = is_whole & (within(is_new) > 0)
    firsts, lasts = firsts[chosen], lasts[chosen]

    before = np.where(gaps[firsts] == Gap.SPACE, kinds[firsts - 1], len(Kind) + gaps[firsts])
    following = np.minimum(lasts + 1, len(keys) - 1)
    after = np.where(gaps[lasts + 1] == Gap.SPACE, kinds[following], len(Kind) + gaps[lasts + 1])
    lengths, neighbours = lasts - firsts + 1, len(Kind) + len(Gap)
    inner = [kinds == Kind.NAME, ~is_content, (kinds == Kind.PAST) | (kinds == Kind.ADVERB) | (kinds >= Kind.BE)]
    inner += [kinds == Kind.AND, kinds == Kind.OF, shares > 0]
    columns = [
        *(_one_hot(kinds[ends], FIRST_FUNCTION_KIND) for ends in (firsts, lasts)),
        *(_one_hot(side, neighbours) for side in (before, after)),
        _one_hot(np.minimum(lengths, 5) - 1, 5),
        _one_hot(np.full(len(firsts), question.asks), len(Asks)),
        *(within(values) / lengths for values in inner),
        *(within(gaps[:-1] == Gap.COMMA, 1) > 0, within(shares), shares[firsts] > 0, shares[lasts] > 0),
        *_nearness(shares, owners, firsts, lasts),
        *_echoes(question, np.array(keys, np.uint64), owners, firsts, lasts),
        fit.features[owners[firsts]],
    ]
    return Spans(words, firsts, lasts, np.column_stack(columns).astype(np.float32))


def _one_hot(values: Array, size: int) -> Array:
    return np.asarray(values[:, None] == np.arange(size))


def _nearness(shares: Array, owners: Array, firsts: Array, lasts: Array) -> list[Array]:
    """Sums the question's words to the left and to the right of each span, less the farther they are."""
    held = np.flatnonzero(shares)
    weights = shares[held] * (owners[firsts, None] == owners[held])
    sides = firsts[:, None] - held, held - lasts[:, None]
    return [2 * (np.exp(-np.abs(far - 1) / _DECAYS[:, None, None]) * (far > 0) * weights).sum(2).T for far in sides]


def _echoes(question: Question, keys: Array, owners: Array, firsts: Array, lasts: Array) -> list[Array]:
    """Tells whether the words around each span are in the question, and in its places that point at the answer."""
    asked, at = question.keys, question.asked_at
    content = [place for place, word in enumerate(question.words) if kind_of(word) < FIRST_FUNCTION_KIND]
    following = next((place for place in content if place >= at), content[0])
    is_focus = following <= at + (question.asks == Asks.KIND)  # as "team" is in "which team"
    pointers = [asked, asked[max(at - 1, 0) : at], asked[-1:], asked[content[-1:]]]
    pointers += [asked[following : following + is_focus], asked[following : following + (not is_focus)]]
    places = np.column_stack([firsts - 2, firsts - 1, lasts, lasts + 1, lasts + 2])
    is_inside = (owners.take(places, mode="clip") == owners[firsts, None]) & (places >= 0) & (places < len(keys))
    return [(keys[:, None] == pointer).any(1).take(places, mode="clip") & is_inside for pointer in pointers]
