"""Corrects a model's logits: by a bias for every token, and then by a small network for the table's candidates."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from gramtable.decoding.context import repeating
from gramtable.decoding.evidence import Evidence, feature_count
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_LEAST_LOG_PROB = -20.0  # the network has seen too few tokens below this
_LEAST_REST = 1e-3
_CAUTIOUS_SHARE = 0.1
_TIE_BREAK = 1e-3  # of the model's logit is kept, or rounding would choose among tokens with equal counts


class Scorer(NamedTuple):
    """One hidden layer."""

    inputs: torch.Tensor  # [inputs, units]
    constant: torch.Tensor
    output: torch.Tensor

    @classmethod
    def unpacked(cls, weights: torch.Tensor) -> "Scorer":
        return cls(weights[:-2], weights[-2], weights[-1])


class Candidates(NamedTuple):
    """The table's candidates, as the scorer sees them."""

    inputs: torch.Tensor
    probabilities: torch.Tensor  # the model's, with the bias
    positions: torch.Tensor
    trust: torch.Tensor
    ceilings: torch.Tensor | None
    size: int  # in positions

    def changes(self, scorer: Scorer) -> torch.Tensor:
        changes = torch.addmm(scorer.constant, self.inputs, scorer.inputs).relu_().mv(scorer.output) * self.trust
        return changes if self.ceilings is None else changes.minimum(self.ceilings)

    def log_growth(self, changes: torch.Tensor) -> torch.Tensor:
        """Of each position's sum of probabilities."""
        growth = changes.new_ones(self.size).index_add_(0, self.positions, self.probabilities * changes.expm1())
        return growth.clamp_min(1e-6).log()


def candidates_of(
    evidence: Evidence, log_probs: torch.Tensor, bias: Array, contexts: Array, trust: Array
) -> Candidates:
    """`log_probs` are those of the candidates."""
    places, biases, shares = evidence.positions, bias.take(evidence.tokens), trust.take(evidence.positions)
    lengths = np.log1p((contexts != BOUNDARY).sum(1), dtype=np.float32).take(places)
    known = _upload(np.column_stack([evidence.features, lengths, biases]), log_probs)
    positions, log_probs = _upload(places, log_probs), log_probs.clamp_min(_LEAST_LOG_PROB)
    probabilities = log_probs.exp()
    rest = log_probs.new_full((len(contexts),), 1 + _LEAST_REST).index_add_(0, positions, probabilities, alpha=-1)
    inputs = torch.cat([known, log_probs[:, None], rest.log_().take(positions)[:, None]], 1)
    # The model copies from its context well enough, and with help it would loop.
    is_repeat = repeating(contexts, places, evidence.tokens)
    ceilings = _upload(np.where(is_repeat, -shares * biases, np.inf), log_probs) if is_repeat.any() else None
    return Candidates(inputs, probabilities, positions, _upload(shares, log_probs), ceilings, len(contexts))


def _upload(array: Array, beside: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(array) if beside.is_cpu else torch.from_numpy(array).to(beside.device, non_blocking=True)


def cautious_weights(max_order: int) -> Array:
    """One unit, which lifts a token to a tenth of the probability that the table gives it."""
    weights = np.zeros((feature_count(max_order) + 6, 1), np.float32)
    weights[-7:, 0] = 1, 0, 0, _TIE_BREAK - 1, 0, np.log(_CAUTIOUS_SHARE), 1
    return weights


class Corrector(NamedTuple):
    scorer: Scorer
    bias: torch.Tensor
    host_bias: Array
    stops: torch.Tensor  # the tokens that end a text

    def apply(self, logits: torch.Tensor, evidence: Evidence, contexts: Array, trust: Array) -> None:
        """Changes `[positions, vocabulary]` logits in place."""
        cells = _upload(evidence.positions * logits.shape[1] + evidence.tokens, logits)
        log_probs = logits.addcmul_(_upload(trust[:, None], logits), self.bias).log_softmax(1).take(cells)
        candidates = candidates_of(evidence, log_probs, self.host_bias, contexts, trust)
        changes = candidates.changes(self.scorer)
        logits.view(-1).index_add_(0, cells, changes)
        # A table does not record where its documents end, so it must not talk the model out of stopping.
        logits.index_add_(1, self.stops, candidates.log_growth(changes)[:, None].expand(-1, len(self.stops)))


def corrector_of(weights: Array, bias: Array, stop_tokens: Iterable[int], device: torch.device) -> Corrector:
    stops = torch.tensor(sorted({token for token in stop_tokens if token < len(bias)}), dtype=torch.long, device=device)
    scorer = Scorer.unpacked(torch.from_numpy(weights).to(device))
    return Corrector(scorer, torch.from_numpy(bias).to(device), bias, stops)
