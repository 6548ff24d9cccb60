"""Asks a table made-up questions, for the network that scores answers to learn from."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.grammar import FIRST_FUNCTION_KIND, Kind, kind_of
from gramtable.decoding.recall.sentences import Question, best_sentences, sentences_of
from gramtable.decoding.recall.spans import spans_of
from gramtable.retrieval.passages import PassageReader
from gramtable_pipeline.calibration.cloze import cloze_from
from gramtable_schemas.arrays import Array

_LEAST_QUESTIONS, _MOST_QUESTIONS, _QUESTIONS_PER_PASSAGE = 800, 2000, 4
_SAMPLED_PASSAGES = 2500
_UNANSWERABLE_SHARE = 0.25
_LEAST_WORDS = 6  # of a sentence


class Example(NamedTuple):
    features: Array  # of each span
    is_answer: Array


def examples_from(reader: PassageReader, share: int, shares: int) -> Iterator[Example]:
    """Asks one share of the questions. Some have their own passage hidden, which teaches the network to keep quiet."""
    chance = random.Random(share)
    ids = np.array(sorted(chance.sample(range(reader.count), min(reader.count, _SAMPLED_PASSAGES // shares))))
    passages = [sentences_of(*pair, reader) for pair in zip(ids.tolist(), reader.records(ids), strict=True)]
    usable = [(sentence, own) for own in passages for sentence in own if len(sentence.words) >= _LEAST_WORDS]
    words = [word for sentence, _ in usable[:: 1 + len(usable) // 4000] for word in sentence.words]
    strangers = [word for word in words if kind_of(word) in (Kind.CONTENT, Kind.PAST)] or words
    for _ in range(
        min(max(_LEAST_QUESTIONS, _QUESTIONS_PER_PASSAGE * reader.count), _MOST_QUESTIONS) // shares if usable else 0
    ):
        sentence, own = chance.choice(usable)
        nearby = [word for each in own[:4] for word in each.words if kind_of(word) < FIRST_FUNCTION_KIND] or strangers
        if not (cloze := cloze_from(sentence, nearby, strangers, chance)):
            continue
        hidden = sentence.passage if chance.random() < _UNANSWERABLE_SHARE else None
        if fit := best_sentences(reader, question := Question(cloze.question, reader.analyzer), hidden):
            _, firsts, lasts, features = spans_of(question, fit)
            keys = [key for each in fit.sentences for key in each.keys]
            is_answer = np.array(
                [keys[first : last + 1] == cloze.answer for first, last in zip(firsts, lasts, strict=True)]
            )
            if len(features) and (is_answer.any() or sentence.text not in [each.text for each in fit.sentences]):
                yield Example(features.astype(np.float16), is_answer)
