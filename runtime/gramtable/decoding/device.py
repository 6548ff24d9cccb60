"""The scorer in torch, for logits that are on a device or that need gradients. No step waits for the device."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch

from gramtable.decoding.evidence import Evidence
from gramtable.decoding.mixing import LEAST_LOG_PROB as MASKED
from gramtable.decoding.mixing import Offers
from gramtable.decoding.scorer import LEAST_GROWTH, LEAST_LOG_PROB, LEAST_REST
from gramtable.storage.device import upload
from gramtable_schemas.arrays import Array


class Candidates(NamedTuple):
    """The table's candidates, as the scorer sees them."""

    inputs: torch.Tensor
    probabilities: torch.Tensor  # the model's, with the bias
    positions: torch.Tensor
    trust: torch.Tensor
    ceilings: torch.Tensor
    size: int  # in positions

    def changes(self, weights: torch.Tensor) -> torch.Tensor:
        """Computes what the scorer adds to each candidate's logit."""
        scores = torch.addmm(weights[-2], self.inputs, weights[:-2]).relu_().mv(weights[-1])
        return (scores * self.trust).minimum(self.ceilings)

    def log_growth(self, changes: torch.Tensor) -> torch.Tensor:
        """Computes the log of the factor by which the changes raise each position's sum of probabilities."""
        growth = _sums(changes.new_ones(self.size), self.positions, self.probabilities * changes.expm1())
        return growth.clamp_min(LEAST_GROWTH).log()


def _sums(starts: torch.Tensor, owners: torch.Tensor, values: torch.Tensor, sign: int = 1) -> torch.Tensor:
    """Adds values to their owners. CUDA does so in any order, which float64 hides, so that all workers sample alike."""
    if starts.is_cuda:
        return starts.double().index_add_(0, owners, values.double(), alpha=sign).float()
    return starts.index_add_(0, owners, values, alpha=sign)


def candidates_of(evidence: Evidence, trust: Array, log_probs: torch.Tensor) -> Candidates:
    """Joins the evidence with the model's log-probabilities of its tokens."""
    known = upload(np.column_stack([evidence.features, trust[evidence.positions], evidence.ceilings]), log_probs.device)
    positions, log_probs = upload(evidence.positions, log_probs.device), log_probs.clamp_min(LEAST_LOG_PROB)
    probabilities = log_probs.exp()
    rest = _sums(log_probs.new_full((len(trust),), 1 + LEAST_REST), positions, probabilities, -1)
    inputs = torch.cat([known[:, :-2], log_probs[:, None], rest.log_().take(positions)[:, None]], 1)
    return Candidates(inputs, probabilities, positions, known[:, -2], known[:, -1], len(trust))


class DeviceScorer:
    """Holds the scorer's arrays on one device."""

    def __init__(self, bias: Array, weights: Array, stop_tokens: Array, device: torch.device) -> None:
        with torch.inference_mode(False):  # or no later step could have gradients
            # These copies wait, because other threads will read them from their own streams.
            copies = (torch.from_numpy(array).to(device) for array in (bias, weights, stop_tokens))
            self._bias, self._weights, self._stops = copies

    def correct(self, logits: torch.Tensor, trust: Array, evidence: Evidence) -> None:
        """Does what `correct_logits` does, to contiguous float32 logits."""
        device = logits.device
        is_casting = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=False) if is_casting else nullcontext():
            cells = upload(evidence.positions * logits.shape[1] + evidence.tokens, device)
            log_probs = logits.addcmul_(upload(trust[:, None], device), self._bias).log_softmax(1).take(cells)
            candidates = candidates_of(evidence, trust, log_probs)
            changes = candidates.changes(self._weights)
            logits.view(-1).index_add_(0, cells, changes)
            logits.index_add_(1, self._stops, candidates.log_growth(changes)[:, None].expand(-1, len(self._stops)))


def mix_on_device(logits: torch.Tensor, offers: Offers) -> None:
    """Does what `mix_logits` does, to contiguous float32 logits."""
    positions, owners, tokens, log_weights, odds, exponents, null_shares, strengths = (
        upload(array, logits.device) for array in offers
    )
    log_probs = logits[positions].log_softmax(1)[owners, tokens]
    is_allowed, log_probs = log_probs > MASKED, log_probs.clamp_min(MASKED)
    shares = (log_weights + exponents[owners] * log_probs).exp() * is_allowed
    totals = _sums(null_shares.clamp_min(torch.finfo(odds.dtype).tiny), owners, shares)
    changes = (shares / totals[owners] * odds[owners] / log_probs.exp()).log1p()
    logits.view(-1).index_add_(0, positions[owners] * logits.shape[1] + tokens, changes * strengths[owners])
