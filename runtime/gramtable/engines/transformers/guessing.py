"""Prefetches for the next step, from a guess at its token. Only tokens that extend a live phrase are scored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.decoding.evidence import continuation_blocks, gather_evidence
from gramtable.decoding.step import Method, Step
from gramtable.decoding.vectors import longest_slots
from gramtable.engines.transformers.architecture import device_of, final_norm_of, is_plain, layers_of
from gramtable.engines.transformers.hooks import ForwardPass, Hooks
from gramtable.engines.transformers.prefetch import Prefetch
from gramtable.engines.transformers.vectors import VectorMethod
from gramtable.storage.device import upload
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error

_BLOCKS_PER_GUESS = 2  # the queue's bound, for each token that may be guessed


class _Guess(NamedTuple):
    step: Step  # the next, with a context for each guessed token
    probabilities: Array


class Guessing(Method):
    """Guesses at an inner layer, and asks for the guessed phrases' records once the step's own have been read."""

    def __init__(
        self, model: Any, options: Prefetch, calibration: Calibration | None, others: Sequence[Method]
    ) -> None:
        self._kind, self._top_k = options.guess, options.top_k
        self._norm, self._head, self._dtype = final_norm_of(model), model.get_output_embeddings(), model.dtype
        self._bare_head = self._head.forward  # before another method wraps it
        self._layer = 3 * (len(layers_of(model)) - 1) // 4 if options.exit_layer is None else options.exit_layer
        maps = (method.vector_map for method in others if isinstance(method, VectorMethod))
        self._vector_map, self._exit_head = next(filter(None, maps), None), None
        if self._kind == "calibrated_exit":
            fitted = calibration.figures.get("exit_layer") if calibration else None
            if calibration is None or fitted is None or options.exit_layer not in (None, fitted):
                raise Error(
                    f"The table has no calibrated exit at layer {self._layer} of this model. "
                    f"Run gramtable calibrate with --set calibrate.exit_layer={self._layer}."
                )
            self._layer = fitted
            self._exit_head = torch.from_numpy(calibration.arrays["exit_head"]).to(device_of(self._head))

    def blocks(self, step: Step) -> list[int]:
        return list(step.once(continuation_blocks).tolist())

    def hook_into(self, hooks: Hooks) -> None:
        hooks.watch_layer(self._layer, self._guess)

    def _guess(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        """Chooses each row's likeliest next tokens, and starts reading the index for them."""
        step, (tokens, new, kept, _) = forward.step, forward.positions
        evidence = step.once(gather_evidence)
        rows, columns = np.divmod(np.arange(len(tokens) * new)[kept][evidence.positions], new)
        live = columns == new - 1
        if not live.any():
            return hidden
        rows, candidates = rows[live], evidence.tokens[live]
        if self._kind == "continuations":
            weights = evidence.estimates[live]
        else:
            scores = self._exit_scores(hidden.reshape(len(tokens), new, -1)[:, -1], rows, candidates)
            weights = np.exp(scores - scores.max()) + np.finfo(float).tiny
        probabilities = weights / np.bincount(rows, weights)[rows]
        ranked = np.lexsort((candidates, -probabilities, rows))
        top = ranked[np.arange(len(rows)) - rows.searchsorted(rows) < self._top_k]

        contexts = step.kept_contexts[evidence.positions[live][top]]
        following = step.memory.begin(np.column_stack([contexts, candidates[top]]), prefetch=False)
        following.prefetch_index()
        step.results[self] = _Guess(following, probabilities[top])
        return hidden

    @torch.no_grad()
    def _exit_scores(self, hidden: torch.Tensor, rows: Array, candidates: Array) -> Array:
        """Scores the candidates by the model's own head. It is the step's one wait for the device."""
        states = self._norm(hidden.to(device_of(self._norm), self._dtype)).to(device_of(self._head), torch.float32)
        if self._exit_head is not None:
            states = torch.addmm(self._exit_head[-1], states, self._exit_head[:-1])
        if is_plain(self._head.weight):
            places = upload(np.stack([rows, candidates]), states.device)
            scores = (states[places[0]] * self._head.weight[places[1]]).sum(-1)
        else:  # only the head itself can read its weights
            scores = self._bare_head(states.to(self._dtype)).float()[rows, candidates]
        return np.asarray(scores.nan_to_num().cpu(), float)

    def correct(self, step: Step, logits: Any) -> None:
        if guess := step.results.get(self):
            self._prefetch(*guess)

    def _prefetch(self, step: Step, probabilities: Array) -> None:
        """Ranks blocks by probability * usefulness * tier benefit, and starts reading the first.

        A longer phrase is the more useful, and a vector as useful as the longest. The benefit is nothing for what a
        tier holds already, and the same for all that is on the SSD.
        """
        reader, ids = step.reader, step.ids_by_length
        guessed, orders = np.nonzero(ids >= 0)
        usefulness = (orders + 1) / np.bincount(guessed)[guessed]
        wanted = [(reader.continuation_store.locate(ids[guessed, orders]), probabilities[guessed] * usefulness)]
        if self._vector_map:
            vectors = self._vector_map.absent(step.memory, slots := longest_slots(step))
            wanted.append((vectors.location, np.array([probabilities[slots == row].sum() for row in vectors.absent])))
        blocks = [block for location, _ in wanted for block in location.blocks]
        priorities = [np.bincount(location.firsts, priority, len(location.blocks)) for location, priority in wanted]
        by_priority = np.argsort(-np.concatenate(priorities), kind="stable")
        reader.tiers.prefetch([blocks[place] for place in by_priority.tolist()], _BLOCKS_PER_GUESS * len(probabilities))
