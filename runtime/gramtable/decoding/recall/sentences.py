"""Finds the sentences that best fit a question, and says how well each does."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gramtable.decoding.recall.grammar import FIRST_FUNCTION_KIND, Kind, asked_by, kind_of
from gramtable.retrieval.bm25 import WordQuery
from gramtable.retrieval.passages import PassageReader
from gramtable.retrieval.repeats import Hit, hits_of
from gramtable_schemas.arrays import Array
from gramtable_schemas.passages import PassageRecord, spell
from gramtable_schemas.words import Analyzer, words_in

_RANKED, _PASSAGES, _SENTENCES = 12, 4, 3
_PAIR_SHARE = 0.3  # of the rarity of two words, added where a passage has them side by side as the question does
_MOST_WORDS = 48  # of a question
_LEAST_COVERAGE = 0.55  # a passage that holds less of a question shares its topic, but seldom has its answer
_LEAST_RARITY = 0.6  # of the shared words together, against a word that one passage has: "your name" points nowhere
# Of the first features, to choose the sentences that the scorer sees.
_PRESORT = np.array([0.6, 0.6, 0.4, 0.6, 0.3, 0.2])


class Question:
    """A question's words, without those that only ask."""

    def __init__(self, text: str, analyzer: Analyzer) -> None:
        words = words_in(text)[-_MOST_WORDS:]
        self.asks, asking = asked_by(words)
        self.words, self.asked_at = words[: asking.start] + words[asking.stop :], asking.start
        self.keys = np.array(list(map(analyzer.key, self.words)), np.uint64)
        self.names = {analyzer.key(word) for word in words[1:] if kind_of(word) == Kind.NAME and word in self.words}
        asking_keys = set(map(analyzer.key, words[asking.start : asking.stop]))
        self.terms = {key: weight for key, weight in analyzer.query(text).items() if key not in asking_keys}


class Sentence:
    def __init__(self, passage: int, pieces: list[bytes], analyzer: Analyzer) -> None:
        self.passage, self.pieces = passage, pieces  # the spellings of its tokens
        self.text = b"".join(pieces).decode(errors="surrogateescape")
        self.words = words_in(self.text)
        self.keys = list(map(analyzer.key, self.words))

    @property
    def is_question(self) -> bool:
        return self.text.rstrip(" \n*").endswith(("?", "？"))  # noqa: RUF001


class BestSentences(NamedTuple):
    """The best sentences, a row of features for each, and each content word's share of the question."""

    sentences: list[Sentence]
    features: Array
    shares: dict[int, float]
    are_relevant: Array  # whether each sentence's passage, with its headings, is about what was asked


def sentences_of(number: int, record: PassageRecord, reader: PassageReader) -> list[Sentence]:
    pieces = list(map(reader.spellings.__getitem__, record.tokens.tolist()))
    spans = pairwise([*record.sentences.tolist(), len(pieces)])
    return [Sentence(number, pieces[start:stop], reader.analyzer) for start, stop in spans]


def _rarity(holders: int, reader: PassageReader) -> float:
    """Computes the inverse document frequency. A word that no passage holds is as rare as one that one does."""
    return math.log((reader.count + 1) / (max(holders, 1) - 0.5))


def _best_passages(
    reader: PassageReader, question: Question, rarities: list[float], hidden: int | None
) -> list[tuple[float, Hit]]:
    numbers, scores = WordQuery(reader.index, question.terms).best(_RANKED, range(reader.count))
    pairs = dict(zip(pairwise(question.keys.tolist()), map(sum, pairwise(rarities)), strict=True))
    found = []
    for hit in hits_of(reader, numbers[numbers != hidden], scores[numbers != hidden]):
        own = pairwise(map(reader.analyzer.key, words_in(spell(hit.record.tokens, reader.spellings))))
        found.append((hit.score + _PAIR_SHARE * math.fsum(pairs[pair] for pair in pairs.keys() & own), hit))
    return sorted(found, key=lambda each: -each[0])[:_PASSAGES]


def best_sentences(reader: PassageReader, question: Question, hidden: int | None = None) -> BestSentences | None:
    """Acts as if the table lacked the passage that is `hidden`."""
    keys, unseen = question.keys.tolist(), np.array([] if hidden is None else [hidden], np.int64)
    terms = reader.index.terms(keys)
    rarities = [_rarity(term.passages - any(reader.index.frequencies(term, unseen)), reader) for term in terms]
    found, words = _best_passages(reader, question, rarities, hidden), zip(question.words, keys, rarities, strict=True)
    weights = {key: rarity for word, key, rarity in words if kind_of(word) < FIRST_FUNCTION_KIND}
    if not found or not weights:
        return None
    total, highest = sum(weights.values()), _rarity(1, reader)
    shares, pairs = {key: weight / total for key, weight in weights.items()}, set(pairwise(question.keys.tolist()))
    sentences, rows, are_relevant = [], [], []
    scores = [score for score, _ in found]
    for score, (number, _, record) in found:
        own, headings = sentences_of(number, record, reader), words_in(" ".join(record.origin.headings()))
        held = shares.keys() & chain(map(reader.analyzer.key, headings), *(sentence.keys for sentence in own))
        coverage, has_name = math.fsum(shares[key] for key in held), not question.names or bool(question.names & held)
        is_relevant = has_name and coverage >= max(_LEAST_COVERAGE, _LEAST_RARITY * highest / total)
        for sentence, row in zip(own, _overlaps(own, shares, pairs, score / scores[0]), strict=True):
            if sentence.words and not sentence.is_question:
                sentences.append(sentence)
                rows.append(row)
                are_relevant.append(is_relevant)
    if not rows:
        return None
    overlaps = np.array(rows)
    merits = overlaps[:, : len(_PRESORT)] @ _PRESORT
    order = np.argsort(-merits, kind="stable")
    best, lead = order[:_SENTENCES], merits[order[0]] - (merits[order[1]] if len(order) > 1 else 0)
    margin = 1 - (scores[1] / scores[0] if len(scores) > 1 else 0)
    shared = np.tile([total / highest / 4, math.log(len(weights)), margin, lead], (len(best), 1))
    relative = merits[best] - merits[best[0]], overlaps[best, 0] * total / highest / 4
    features = np.column_stack([overlaps[best], *relative, shared])
    return BestSentences([sentences[place] for place in best], features, shares, np.array(are_relevant)[best])


def _overlaps(
    sentences: list[Sentence], shares: dict[int, float], pairs: set[tuple[int, int]], standing: float
) -> Iterator[tuple[float, ...]]:
    """Measures how much of a question each of a passage's sentences holds."""
    held = [shares.keys() & sentence.keys for sentence in sentences]
    spread = Counter(key for keys in held for key in keys)
    in_passage, before, follows_question = sum(map(shares.__getitem__, spread)), set[int](), False
    for sentence, own in zip(sentences, held, strict=True):
        keys = own | before if follows_question else own  # as in a list of questions and answers
        yield (
            math.fsum(shares[key] for key in keys),
            math.fsum(shares[key] / spread[key] ** 0.5 for key in keys),
            len(pairs.intersection(pairwise(sentence.keys))) / max(1, len(pairs)),
            in_passage,
            standing,
            math.fsum(shares[key] for key in before - keys),
            len(keys) / len(shares),
            math.log(1 + len(sentence.words)) / 3,
        )
        before, follows_question = own, sentence.is_question
