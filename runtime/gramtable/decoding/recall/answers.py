"""Chooses the answer to a question: a few runs of words with their probabilities."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.sentences import Question, Sentence, best_sentences
from gramtable.decoding.recall.spans import spans_of
from gramtable.retrieval.passages import PassageReader
from gramtable_schemas.arrays import Array

_MOST_SPANS = 24
_LEAST_CONFIDENCE = 0.4


class Excerpt(NamedTuple):
    """Some text of a passage, which a reply may copy."""

    text: bytes
    cuts: list[int]  # where its tokens end
    passage: int
    weight: float

    def piece_at(self, place: int) -> bytes:
        """Returns the rest of the token at this byte."""
        return self.text[place : self.cuts[bisect_right(self.cuts, place)]]

    def after(self, place: int) -> "Excerpt":
        """Returns the part from this byte on."""
        return self._replace(text=self.text[place:], cuts=[cut - place for cut in self.cuts]) if place else self


class Answer(NamedTuple):
    confidence: float  # that the table has the answer at all
    spans: list[Excerpt]


def answer_to(question: Question, reader: PassageReader, scorer: Mapping[str, Array] | None) -> Answer | None:
    """Returns None if no passage fits."""
    if not scorer or not (fit := best_sentences(reader, question)):
        return None
    words, firsts, lasts, features = spans_of(question, fit)
    scores = np.maximum(features @ scorer["hidden"][:-1] + scorer["hidden"][-1], 0) @ scorer["output"]
    odds = np.exp(np.minimum(scores, 60), dtype=np.float64)  # against there being no answer
    owners, spans = words.sentences[firsts], []
    odds *= fit.are_relevant[owners]
    if (confidence := float(odds.sum() / (1 + odds.sum()))) < _LEAST_CONFIDENCE:
        return None
    for place in np.argsort(-odds, kind="stable")[:_MOST_SPANS]:
        sentence, start, stop = fit.sentences[owners[place]], words.starts[firsts[place]], words.stops[lasts[place]]
        start -= sentence.text.endswith(("$", "£", "€"), 0, start)
        spans.append(_excerpt(sentence, start, stop + sentence.text.startswith("%", stop), odds[place] / odds.sum()))
    return Answer(confidence, spans)


def _excerpt(sentence: Sentence, start: int, stop: int, weight: float) -> Excerpt:
    before, text = (
        part.encode(errors="surrogateescape") for part in (sentence.text[:start], sentence.text[start:stop])
    )
    return Excerpt(text, [end - len(before) for end in accumulate(map(len, sentence.pieces))], sentence.passage, weight)
