"""Fits the scorer and the projection, for a table or for a view of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from gramtable.decoding.continuations import Continuations
from gramtable.decoding.scorer import cautious_weights
from gramtable.decoding.step import CalibratedTable, Step, View
from gramtable.decoding.vectors import longest_slots
from gramtable.engines.transformers.architecture import stop_tokens_of
from gramtable_pipeline.calibration.projection import errors_of, newton_step
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.calibration.ridge import Ridge
from gramtable_pipeline.calibration.scorer import Batch, fit_scorer, observe
from gramtable_schemas.arrays import Array

_STRENGTHS = (0.0, 0.5, 1.0)  # of the projection; the one with the lowest loss is kept


class Fit(NamedTuple):
    arrays: dict[str, Array]
    # Sums for each document that was kept for checking.
    tokens: Array
    bare_losses: Array
    losses: Array


class Fitter:
    def __init__(self, recording: Recording, vocabulary: Mapping[str, Array], with_vectors: bool) -> None:
        self._recording, self._reader, self._vocabulary = recording, recording.reader, vocabulary
        self._embeddings = recording.output_embeddings()
        self._bias = torch.from_numpy(vocabulary["bias"]).to(self._embeddings.device)
        self._with_vectors = with_vectors

    @torch.no_grad()
    def fit(self, view: View) -> Fit:
        recording, width = self._recording, self._embeddings.shape[1]
        table, seen, split = self._table(view, {}), list[Batch](), len(recording.fitting)
        ridge, moment = Ridge(self._reader.dim, width), torch.zeros(width, width).double()
        for number, piece in enumerate(recording.tracked(recording.fitting + recording.checking, "scoring candidates")):
            step = table.begin(piece.contexts)
            trust = torch.from_numpy(step.trust).to(self._bias.device)
            log_probs = recording.logits(piece.hidden).addr_(trust, self._bias).log_softmax(-1)
            seen.append(observe(step, log_probs, piece))
            if self._with_vectors and number < split:
                errors = errors_of(log_probs, piece.targets, self._embeddings)
                moment += errors.T @ errors
                vectors, present = self._vectors(step)
                ridge.add(vectors[present], errors[present])

        recording.begin("fitting the scorer")
        scorers = fit_scorer(seen[:split], seen[split:], cautious_weights(self._reader.index.max_order))
        arrays = {"scorer": scorers.checked}
        if self._with_vectors:
            moment /= sum(len(piece.ends) for piece in recording.fitting)
            arrays["projection"] = newton_step(ridge, moment).numpy()
        fit = self._checked(view, arrays)
        return fit._replace(arrays=fit.arrays | {"scorer": scorers.final})

    def _table(self, view: View, fitted: Mapping[str, Array]) -> CalibratedTable:
        """Makes the table that would decode with these arrays."""
        names = "frequencies", "bias", "affinity", "opening"
        arrays = {name: self._vocabulary[name] for name in names} | dict(fitted)
        stops = stop_tokens_of(self._recording.model)
        table = CalibratedTable(self._reader, arrays, len(self._embeddings), stops, view=view)
        table.methods.append(Continuations(table))
        return table

    def _vectors(self, step: Step) -> tuple[torch.Tensor, torch.Tensor]:
        slots = longest_slots(step)
        return torch.from_numpy(self._reader.vectors_in(slots)), torch.from_numpy(slots >= 0)

    def _checked(self, view: View, arrays: dict[str, Array]) -> Fit:
        """Chooses the projection's strength, for when it is alone and for when it is beside the continuations."""
        recording, table = self._recording, self._table(view, arrays)
        strengths = _STRENGTHS if self._with_vectors else (0.0,)
        documents, owners = np.unique([piece.document for piece in recording.checking], return_inverse=True)
        bare, losses = np.zeros(len(documents)), np.zeros((len(documents), len(strengths), 2))
        for owner, piece in zip(owners, recording.tracked(recording.checking, "measuring the gain"), strict=True):
            step = table.begin(piece.contexts)
            logits = shifted = recording.logits(piece.hidden)
            bare[owner] += float(cross_entropy(logits, piece.targets, reduction="sum"))
            if self._with_vectors:
                vectors, present = self._vectors(step)
                projection, trust = torch.from_numpy(arrays["projection"]), torch.from_numpy(step.trust)
                correction = torch.addmm(projection[-1], vectors, projection[:-1]) * (present * trust)[:, None]
                shifted = recording.logits(piece.hidden + correction.to(piece.hidden))
            for place, strength in enumerate(strengths):
                trial = logits.lerp(shifted, strength)
                losses[owner, place, 0] += float(cross_entropy(trial, piece.targets, reduction="sum"))
                step.apply(trial)
                losses[owner, place, 1] += float(cross_entropy(trial, piece.targets, reduction="sum"))
        best = losses.sum(0).argmin(0)
        if self._with_vectors:
            arrays = arrays | {"strengths": np.array(strengths, np.float32)[best]}
        tokens = np.bincount(owners, [len(piece.ends) for piece in recording.checking])
        return Fit(arrays, tokens, bare, losses[:, best[1], 1])
