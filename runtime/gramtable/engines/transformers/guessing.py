"""Prefetch for the next step, from a guess at its token. Only tokens that extend a live phrase are scored."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.decoding.evidence import match_slots
from gramtable.decoding.step import Step
from gramtable.engines.transformers.architecture import final_norm_of, layers_of
from gramtable.engines.transformers.options import Prefetch
from gramtable.phrases.index import Probe, longest_of
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import BOUNDARY

_BLOCKS_PER_GUESS = 2  # the queue's bound, for each token that may be guessed


class Guess(NamedTuple):
    probe: Probe
    probabilities: Array
    most_blocks: int


class Guesser:
    def __init__(self, model: Any, options: Prefetch, calibration: Calibration | None) -> None:
        self._kind, self._top_k = options.guess, options.top_k
        self._norm, self._embeddings = final_norm_of(model), model.get_output_embeddings().weight
        self.layer = 3 * (len(layers_of(model)) - 1) // 4 if options.exit_layer is None else options.exit_layer
        self._head = None
        if self._kind == "calibrated_exit":
            fitted = calibration.figures.get("exit_layer") if calibration else None
            if calibration is None or fitted is None or options.exit_layer not in (None, fitted):
                raise Error(
                    f"The table has no calibrated exit at layer {self.layer} of this model. "
                    f"Run gramtable calibrate with --set calibrate.exit_layer={self.layer}."
                )
            self.layer, self._head = (
                fitted,
                torch.from_numpy(calibration.arrays["exit_head"]).to(self._embeddings.device),
            )

    def guess(self, step: Step, hidden: torch.Tensor) -> Guess | None:
        """Chooses each row's likeliest next tokens, and starts reading the index for them."""
        evidence, (tokens, new, kept, _) = step.evidence(), step.positions
        rows, columns = np.divmod(kept[evidence.positions], new)
        live = columns == new - 1
        if not live.any():
            return None
        rows, candidates = rows[live], evidence.tokens[live]
        if self._kind == "continuations":
            weights = evidence.estimates[live]
        else:
            scores = self._exit_scores(hidden.reshape(len(tokens), new, -1)[:, -1], rows, candidates)
            weights = np.exp(scores - scores.max()) + np.finfo(float).tiny
        probabilities = weights / np.bincount(rows, weights)[rows]
        ranked = np.lexsort((-probabilities, rows))
        top = ranked[np.arange(len(rows)) - rows.searchsorted(rows) < self._top_k]

        index = step.reader.index
        stream = np.column_stack([tokens[rows[top], -index.longest :], candidates[top], np.full(len(top), BOUNDARY)])
        ends = np.arange(1, len(top) + 1) * stream.shape[1] - 2
        probe = index.narrowed(index.probe(stream.reshape(-1), ends), step.memory.depths)
        step.reader.tiers.disk.touch(index.cold_places(probe))
        return Guess(probe, probabilities[top], _BLOCKS_PER_GUESS * len(top))

    @torch.no_grad()
    def _exit_scores(self, hidden: torch.Tensor, rows: Array, candidates: Array) -> Array:
        """The step's one wait for the device."""
        states = self._norm(hidden.to(self._embeddings)).float()
        if self._head is not None:
            states = torch.addmm(self._head[-1], states, self._head[:-1])
        rows_and_tokens = torch.from_numpy(np.stack([rows, candidates])).to(states.device)
        scores = (states[rows_and_tokens[0]] * self._embeddings[rows_and_tokens[1]]).sum(-1)
        return np.asarray(scores.nan_to_num().cpu(), float)


def prefetch_guessed(step: Step, guess: Guess) -> None:
    """By probability * usefulness * tier benefit. A longer phrase is the more useful, and a vector as useful as the
    longest. The benefit is nothing for what a tier holds already, and the same for all that is on the SSD."""
    reader = step.reader
    matches, _ = reader.index.resolve(guess.probe)
    guessed, orders = np.nonzero(matches >= 0)
    usefulness = (orders + 1) / np.bincount(guessed)[guessed]
    wanted = [(reader.continuation_store.locate(matches[guessed, orders]), guess.probabilities[guessed] * usefulness)]
    if tier := step.memory.device_tier:
        slots = longest_of(match_slots(reader, matches))
        vectors = tier.locate(sorted(set(slots.tolist()) - {-1}))
        wanted.append((vectors.location, np.array([guess.probabilities[slots == row].sum() for row in vectors.absent])))
    blocks = [block for location, _ in wanted for block in location.blocks]
    priorities = [np.bincount(location.firsts, priority, len(location.blocks)) for location, priority in wanted]
    by_priority = np.argsort(-np.concatenate(priorities), kind="stable")
    reader.tiers.prefetch([blocks[place] for place in by_priority.tolist()], guess.most_blocks)
