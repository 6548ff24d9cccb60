"""Fits the scorer and the projection, for several views of a table in one pass over the logits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from gramtable.decoding.evidence import Evidence, expert_ids, gather_evidence, match_slots
from gramtable.decoding.memory import View
from gramtable.decoding.scorer import cautious_weights, corrector_of
from gramtable.engines.transformers.architecture import stop_tokens_of
from gramtable.phrases.index import longest_of
from gramtable_pipeline.calibration.projection import errors_of, newton_step
from gramtable_pipeline.calibration.recording import Piece, Recording
from gramtable_pipeline.calibration.ridge import Ridge
from gramtable_pipeline.calibration.scorer import Batch, fit_scorer, observe
from gramtable_pipeline.calibration.vocabulary import trust_of
from gramtable_schemas.arrays import Array

_STRENGTHS = (0.0, 0.5, 1.0)  # of the projection; the one with the lowest loss is kept


class Fit(NamedTuple):
    arrays: dict[str, Array]
    bare_loss: float  # for each token of the text that was kept for checking
    loss: float


class Fitter:
    def __init__(self, recording: Recording, vocabulary: Mapping[str, Array], with_vectors: bool) -> None:
        self._recording, self._reader, self._vocabulary = recording, recording.reader, vocabulary
        self._embeddings = recording.model.get_output_embeddings().weight.detach().float()
        self._bias = torch.from_numpy(vocabulary["bias"]).to(self._embeddings.device)
        self._with_vectors = with_vectors

    @torch.no_grad()
    def fit(self, views: list[View]) -> list[Fit]:
        recording, width = self._recording, self._embeddings.shape[1]
        batches: list[list[Batch]] = [[] for _ in views]
        ridges, moment = [Ridge(self._reader.dim, width) for _ in views], torch.zeros(width, width).double()
        for number, piece in enumerate(recording.tracked(recording.fitting + recording.checking, "scoring")):
            trust = trust_of(self._vocabulary["affinity"], piece)
            log_probs = recording.logits(piece.hidden).addr_(trust, self._bias).log_softmax(-1)
            for view, seen in zip(views, batches, strict=True):
                seen.append(observe(self._evidence(piece, view), log_probs, self._vocabulary["bias"], piece, trust))
            if self._with_vectors and number < len(recording.fitting):
                errors = errors_of(log_probs, piece.targets, self._embeddings)
                moment += errors.T @ errors
                for view, ridge in zip(views, ridges, strict=True):
                    vectors, present = self._vectors(piece, view)
                    ridge.add(vectors[present], errors[present])

        moment /= sum(len(piece.ends) for piece in recording.fitting)
        default, split = cautious_weights(self._reader.index.max_order), len(recording.fitting)
        fits = []
        for view, seen, ridge in zip(views, batches, ridges, strict=True):
            arrays = {"scorer": fit_scorer(seen[:split], seen[split:], default)}
            if self._with_vectors:
                arrays["projection"] = newton_step(ridge, moment).numpy()
            fits.append(self._checked(view, arrays))
        return fits

    def _evidence(self, piece: Piece, view: View) -> Evidence:
        experts = view.experts(expert_ids(piece.matches, self._reader.index.max_order))
        return gather_evidence(self._reader, experts, self._vocabulary["frequencies"])

    def _vectors(self, piece: Piece, view: View) -> tuple[torch.Tensor, torch.Tensor]:
        slots = longest_of(view.slots(match_slots(self._reader, piece.matches)))
        return torch.from_numpy(self._reader.vectors_in(slots)), torch.from_numpy(slots >= 0)

    def _checked(self, view: View, arrays: dict[str, Array]) -> Fit:
        """Chooses the projection's strength, for when it is alone and for when it is beside the continuations."""
        recording, device = self._recording, self._embeddings.device
        corrector = corrector_of(arrays["scorer"], self._vocabulary["bias"], stop_tokens_of(recording.model), device)
        strengths = _STRENGTHS if self._with_vectors else (0.0,)
        bare, losses = 0.0, np.zeros((len(strengths), 2))
        for piece in recording.tracked(recording.checking, "checking"):
            trust, evidence = trust_of(self._vocabulary["affinity"], piece), self._evidence(piece, view)
            logits = shifted = recording.logits(piece.hidden)
            bare += float(cross_entropy(logits, piece.targets, reduction="sum"))
            if self._with_vectors:
                vectors, present = self._vectors(piece, view)
                projection = torch.from_numpy(arrays["projection"])
                correction = torch.addmm(projection[-1], vectors, projection[:-1]) * (present * trust.cpu())[:, None]
                shifted = recording.logits(piece.hidden + correction.to(piece.hidden))
            for place, strength in enumerate(strengths):
                trial = logits.lerp(shifted, strength)
                losses[place, 0] += float(cross_entropy(trial, piece.targets, reduction="sum"))
                corrector.apply(trial, evidence, piece.contexts, trust.cpu().numpy())
                losses[place, 1] += float(cross_entropy(trial, piece.targets, reduction="sum"))
        if self._with_vectors:
            arrays = arrays | {"strengths": np.array(strengths, np.float32)[losses.argmin(0)]}
        positions = sum(len(piece.ends) for piece in recording.checking)
        return Fit(arrays, bare / positions, float(losses[:, 1].min()) / positions)
