"""Proposes the next tokens, for a model to check in one step: from the passages, the text so far and the table."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gramtable.decoding.compiling import Ints, kernel
from gramtable.decoding.continuations import Continuations
from gramtable.decoding.evidence import gather_evidence
from gramtable.decoding.pacing import DRAFT_LENGTHS, Pacer
from gramtable.decoding.recall.method import Recall
from gramtable.decoding.step import CalibratedTable, Step
from gramtable_schemas.arrays import Array

MOST_DRAFTED = DRAFT_LENGTHS[-1]
_LONGEST_MATCH = 32
_LEAST_CHANCE, _USUAL_CHANCE = 0.08, 0.5
_LEAST_TRUST = 0.05
# The model accepts a token about as often as the table's estimate to this power.
_EXPONENT, _EXPONENT_WITH_CONTINUATIONS = 1.05, 0.6
_MATCH_ODDS, _MATCH_EXPONENT = 0.2, 1.3  # of what followed a match of one token, and their growth with its length
_UNAIDED_ODDS = 0.7  # that a model follows a passage without recall
_SURE_ODDS, _MOST_ODDS = 20.0, 100.0
_PRIOR_GUESSES = 4.0


class Drafter:
    """Gives each source's token odds of being accepted, which grow with the length of its match."""

    def __init__(self, table: CalibratedTable) -> None:
        self._table, applied = table, {type(method): method for method in table.methods}
        self._exponent = _EXPONENT_WITH_CONTINUATIONS if Continuations in applied else _EXPONENT
        recall = applied.get(Recall)
        self._recall = recall if isinstance(recall, Recall) else Recall(table) if table.reader.passages else None
        self._most_copy_odds = _MOST_ODDS if recall else _UNAIDED_ODDS

    def guesses(self, tokens: Array) -> Iterator[tuple[int, float]]:
        """Yields the likeliest next tokens in turn, each with its odds once those before it have been accepted."""
        step = self._table.begin(tokens[None], prefetch=False)
        copied, copy_odds = self._copied(step)
        if copy_odds >= _SURE_ODDS:
            yield from ((token, copy_odds) for token in copied)
            tokens, copied = np.append(tokens, copied), []
            step = self._table.begin(tokens[None], prefetch=False)
        trust = min(float(step.trust[0]), 1)
        while True:
            proposals = [(copied[0], copy_odds)] if copied else []
            length, following = _longest_match(tokens)
            proposals += [(following, _MATCH_ODDS * length**_MATCH_EXPONENT)] if length else []
            proposals += self._continuation(step, trust) if trust >= _LEAST_TRUST else []
            if not proposals:
                return
            odds: dict[int, float] = {}
            for token, own in proposals:  # sources that agree are wrong only if each is
                odds[token] = (1 + odds.get(token, 0)) * (1 + own) - 1
            best = max(odds, key=odds.__getitem__)
            yield best, odds[best] / (1 + sum(odds.values()) - odds[best])
            tokens, copied = np.append(tokens, best), copied[1:] if copied[:1] == [best] else []
            step = self._table.begin(tokens[None], prefetch=False)

    def _copied(self, step: Step) -> tuple[list[int], float]:
        """Finds how the passage goes on that the text is copying, if there is one, and each token's odds."""
        offer = self._recall.offers(step).get(0) if self._recall else None
        if not self._recall or not offer or offer.null_share:  # then only a model that expects it takes it
            return [], 0
        best = max(offer.weights, key=offer.weights.__getitem__)
        share = offer.weights[best] / sum(offer.weights.values())
        odds = min(offer.odds * share / (1 + offer.odds * (1 - share)), self._most_copy_odds)
        return [best, *self._recall.tokens_after(offer.excerpts[best], MOST_DRAFTED)], odds

    def _continuation(self, step: Step, trust: float) -> list[tuple[int, float]]:
        evidence = gather_evidence(step)
        if not len(evidence.tokens):
            return []
        best = evidence.estimates.argmax()
        chance = trust * float(evidence.estimates[best]) ** self._exponent
        return [(int(evidence.tokens[best]), chance / max(1 - chance, 1 / _MOST_ODDS))]


class Drafts:
    """Drafts for one generation. It notes how its guesses fare, so it drafts less for a model that samples freely."""

    def __init__(self, drafter: Drafter, pacer: Pacer) -> None:
        self._drafter, self._pacer = drafter, pacer
        self._guess: tuple[int, int, float] | None = None  # the last one's place, token and chance
        self._hits = self._misses = self._expected_hits = self._expected_misses = _PRIOR_GUESSES

    def __call__(self, history: Array, most: int) -> list[int]:
        """Takes all the tokens so far, and returns up to `most` that are worth checking."""
        tokens = np.ascontiguousarray(history, np.int64)
        correction, drafted, chances = self._odds_correction(tokens), list[int](), [1.0]
        least = max(_LEAST_CHANCE, self._pacer.least_chance())
        for token, odds in islice(self._drafter.guesses(tokens), max(0, min(most, MOST_DRAFTED))):
            if not drafted:
                self._guess = len(tokens), token, odds / (1 + odds)
            drafted.append(token)
            chances.append(chances[-1] * correction * odds / (1 + correction * odds))
            if chances[-1] * _USUAL_CHANCE < least:  # so the next is not worth looking up
                break
        return drafted[: self._pacer.best_length(chances[1:])]

    def _odds_correction(self, tokens: Array) -> float:
        """Scores the last guess, checked or not, and returns the factor by which the odds have been too low."""
        if self._guess and self._guess[0] < len(tokens):
            place, token, chance = self._guess
            self._hits, self._misses = self._hits + (tokens[place] == token), self._misses + (tokens[place] != token)
            self._expected_hits += chance
            self._expected_misses += 1 - chance
        self._guess = None
        return float(self._hits / self._misses * self._expected_misses / self._expected_hits)


@kernel
def _longest_match(tokens: Ints) -> tuple[int, int]:
    """Finds the latest of the longest earlier runs that equal the text's end. Returns its length and next token."""
    best, following, last = 0, -1, len(tokens) - 1
    for end in range(last - 1, -1, -1):
        length = 0
        while length < _LONGEST_MATCH and length <= end and tokens[end - length] == tokens[last - length]:
            length += 1
        if length > best:
            best, following = length, tokens[end + 1]
            if best == _LONGEST_MATCH:
                break
    return best, following
