"""The method that has a model copy from the passages."""

import math
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from gramtable.decoding.contexts import CONTEXT_TOKENS
from gramtable.decoding.mixing import Offers, mix_logits
from gramtable.decoding.recall.abbreviations import Mention, begun, long_forms_of, mention_in
from gramtable.decoding.recall.answers import Answer, Excerpt, answer_to
from gramtable.decoding.recall.prompts import Prompt, prompt_in, without_preamble
from gramtable.decoding.recall.quotes import Quotations, Quote
from gramtable.decoding.recall.sentences import Question
from gramtable.decoding.step import CalibratedTable, Method, Step
from gramtable.retrieval.passages import PassageReader

_REMEMBERED = 256  # questions, and abbreviations
_SURE_ODDS = 1000.0  # against all that the model would say, so that a sampled quotation seldom leaves its passage
_SPAN_ODDS = 30.0
_LEAST_LOG_ODDS = -4.0
# The power of the model's own probability, in choosing where a span starts, and whether it goes on.
_EXPONENT_AT_START, _EXPONENT_LATER = 0.7, 0.3
_FREQUENCY_SHARE = 2 / 3  # of that power goes to the corpus's frequency: a token that is likely anywhere says little
_LONG_FORM_BOOST = 1000.0  # of the model's own probability, so that a long form begins only where one is expected


class Offer(NamedTuple):
    """The tokens that passages offer at one position."""

    odds: float  # of them all together, against the model's own distribution
    model_exponent: float  # the power of the model's own probability in a token's share
    null_share: float  # the tokens get half of those odds if their shares add up to this
    weights: dict[int, float]  # by token
    excerpts: dict[int, Excerpt]  # from each token on, in the passage that offers it the most


class _Reading(NamedTuple):
    last_piece: bytes
    prompt: Prompt | None
    quote: Quote | None
    mention: Mention | None


class Recall(Method):
    """Remembers the answers to the latest questions, because each step of a reply asks its question again."""

    def __init__(self, table: CalibratedTable) -> None:
        passages = table.reader.require_passages()
        self._scorer, spellings = passages.scorer(), passages.spellings[:-1][: table.vocab_size]
        self._tokens = {spelling: token for token, spelling in enumerate(spellings) if spelling}
        self._pieces = {token: spelling for token, spelling in enumerate(spellings) if spelling}
        self._quotations = Quotations()
        self._answers: dict[bytes, Answer | None] = {}
        self._long_forms: dict[bytes, list[Excerpt]] = {}

    def blocks(self, step: Step) -> list[int]:
        keys, passages = list[int](), step.reader.require_passages()
        for _, prompt, quote, mention in step.once(self._read):
            if prompt and prompt.question not in self._answers:
                keys += _question(prompt.question, passages).terms
            keys += quote.keys if quote else ()
            if mention and mention.abbreviation not in self._long_forms:
                keys.append(mention.key(passages))
        return passages.index.blocks_of(keys)

    def _read(self, step: Step) -> list[_Reading]:
        readings, spelling, passages = [], self._pieces.get, step.reader.require_passages()
        for tokens in step.kept_contexts.tolist():
            pieces: list[Any] = list(map(spelling, tokens))
            if None in pieces:  # padding or a special token, where the text begins
                pieces = pieces[len(pieces) - pieces[::-1].index(None) :]
            prompt = prompt_in(text := b"".join(pieces))
            if prompt and len(pieces) == CONTEXT_TOKENS and text.startswith(prompt.question) and prompt.reply.strip():
                prompt = None  # a long reply is pushing the question out, and each step would ask a shorter one
            readings.append(
                _Reading(b"".join(pieces[-1:]), prompt, self._quotations.quote_in(pieces, passages), mention_in(pieces))
            )
        return readings

    def offers(self, step: Step) -> dict[int, Offer]:
        """Finds what the passages offer, by position."""
        readings, passages, offers = step.once(self._read), step.reader.require_passages(), {}
        for position, (last_piece, prompt, quote, mention) in enumerate(readings):
            if prompt and (answer := self._answer(step, prompt)) and (offer := self._reply(step, prompt, answer)):
                offers[position] = offer
                continue
            offer = self._quotation(self._quotations.sequels(quote, passages)) if quote else None
            if mention and (not offer or offer.odds < 1):
                offer = self._long_form(step, mention, last_piece) or offer
            if offer:
                offers[position] = offer
        return offers

    def _answer(self, step: Step, prompt: Prompt) -> Answer | None:
        answers = self._answers
        if prompt.question not in answers:
            if len(answers) >= _REMEMBERED:
                self._answers = answers = {}
            passages, wordings = step.reader.require_passages(), (prompt.question, without_preamble(prompt.question))
            found = (answer_to(_question(wording, passages), passages, self._scorer) for wording in wordings if wording)
            answers[prompt.question] = next(filter(None, found), None)
        return answers[prompt.question]

    def _reply(self, step: Step, prompt: Prompt, answer: Answer) -> Offer | None:
        # Once a reply has begun to copy, it goes on. Until then a model that is sure of its own answer keeps it.
        has_begun, odds = bool(prompt.reply.strip()), answer.confidence / (1 + 1 / _SPAN_ODDS - answer.confidence)
        model_exponent, frequencies = _EXPONENT_LATER if has_begun else _EXPONENT_AT_START, step.table.frequencies
        choices = [
            (token, span, span.weight / float(frequencies[token]) ** (model_exponent * _FREQUENCY_SHARE))
            for token, span in self._next_tokens(answer.spans, prompt)
        ]
        return _offer(_SPAN_ODDS if has_begun else odds, model_exponent, choices)

    def _next_tokens(self, excerpts: list[Excerpt], prompt: Prompt) -> Iterator[tuple[int, Excerpt]]:
        """Continues each excerpt that the whole reply so far has copied, so that no reply joins two."""
        written, lead = prompt.reply.lstrip(), b"" if prompt.reply else b" "
        for excerpt in excerpts:
            if excerpt.text.startswith(written):
                is_done = len(written) == len(excerpt.text)
                token = self._tokens.get(b"\n") if is_done else self._token_for(lead + excerpt.piece_at(len(written)))
                if token is not None:
                    yield token, excerpt.after(len(written))

    def _token_for(self, piece: bytes) -> int | None:
        """Finds the token that spells the longest start of a piece."""
        return next(
            (self._tokens[piece[:size]] for size in range(len(piece), 0, -1) if piece[:size] in self._tokens), None
        )

    def tokens_after(self, excerpt: Excerpt, most: int) -> list[int]:
        """Returns the tokens that follow an excerpt's first."""
        cuts = [cut for cut in excerpt.cuts if 0 < cut <= len(excerpt.text)][: most + 1]
        tokens = (self._tokens.get(excerpt.text[start:stop]) for start, stop in pairwise(cuts))
        return list(takewhile(lambda token: token is not None, tokens))  # type: ignore[arg-type]

    def _quotation(self, excerpts: list[Excerpt]) -> Offer | None:
        if not excerpts or (log_odds := max(excerpt.weight for excerpt in excerpts)) < _LEAST_LOG_ODDS:
            return None
        choices = [(self._token_for(each.piece_at(0)), each, math.exp(each.weight - log_odds)) for each in excerpts]
        known = [(token, excerpt, weight) for token, excerpt, weight in choices if token is not None]
        rivals = len({token for token, _, weight in known if weight == 1})  # several show a phrase that many use
        return _offer(min(math.exp(log_odds) / max(rivals, 1) ** 4, _SURE_ODDS), _EXPONENT_AT_START, known)

    def _long_form(self, step: Step, mention: Mention, last_piece: bytes) -> Offer | None:
        known = self._long_forms
        if mention.abbreviation not in known:
            if len(known) >= _REMEMBERED:
                self._long_forms = known = {}
            known[mention.abbreviation] = long_forms_of(mention, step.reader.require_passages())
        forms = known[mention.abbreviation]
        if any(form.text in mention.after for form in forms):
            return None
        pieces, null_share = [(form.piece_at(size), form.after(size)) for form, size in begun(forms, mention)], 0.0
        if not pieces and mention.is_near:
            leads = (b" ",) if last_piece[-1:].isalnum() else (b" ", b"")  # as after a quotation mark
            pieces = [(lead + form.piece_at(0), form) for form in forms for lead in leads]
            null_share = _SPAN_ODDS / _LONG_FORM_BOOST
        tokens = ((self._token_for(piece), form) for piece, form in pieces)
        return _offer(_SPAN_ODDS, 1, [(token, form, 1) for token, form in tokens if token is not None], null_share)

    def correct(self, step: Step, logits: Any) -> None:
        if not (offers := step.once(self.offers)):
            return
        rows = [
            (row, token, math.log(weight))
            for row, offer in enumerate(offers.values())
            for token, weight in offer.weights.items()
        ]
        owners, tokens, log_weights = zip(*rows, strict=True)
        odds, exponents, null_shares = zip(*(offer[:3] for offer in offers.values()), strict=True)
        whole = (np.array(values, np.int64) for values in (list(offers), owners, tokens))
        own = np.ones(len(offers)) if step.strengths is None else step.strengths[step.kept][list(offers)]
        fractional = log_weights, odds, exponents, null_shares, step.table.strength * own
        arrays = Offers(*whole, *(np.array(values, np.float32) for values in fractional))
        if isinstance(logits, np.ndarray):
            mix_logits(logits, *arrays)
        else:
            from gramtable.decoding.device import mix_on_device

            mix_on_device(logits, arrays)


def _question(text: bytes, passages: PassageReader) -> Question:
    return Question(text.decode(errors="replace"), passages.analyzer)


def _offer(
    odds: float, model_exponent: float, choices: list[tuple[int, Excerpt, float]], null_share: float = 0
) -> Offer | None:
    offer = Offer(odds, model_exponent, null_share, {}, {})
    for token, excerpt, weight in sorted(choices, key=lambda choice: choice[2]):
        if weight > 0:
            offer.weights[token], offer.excerpts[token] = offer.weights.get(token, 0) + weight, excerpt
    return offer if offer.weights else None
