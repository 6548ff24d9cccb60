"""Early-exit prefetch: reads for the next step, from a guess at its token among those that extend a phrase."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gramtable.decoding.evidence import continuation_blocks, gather_evidence
from gramtable.decoding.guesses import dot_rows, guess_next, prefetch_guessed
from gramtable.decoding.step import Method, Step
from gramtable.engines.transformers.architecture import device_of, final_norm_of, is_plain, layers_of
from gramtable.engines.transformers.hooks import ForwardPass, Hooks
from gramtable.engines.transformers.prefetch import Prefetch
from gramtable.engines.transformers.vectors import VectorMethod
from gramtable.storage.device import upload
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error

_EXIT_WEIGHT = 0.3


class Guessing(Method):
    """Guesses at an inner layer, and asks for the guessed phrases' records after the last."""

    def __init__(
        self, model: Any, options: Prefetch, calibration: Calibration | None, others: Sequence[Method]
    ) -> None:
        self._kind, self._top_k = options.guess, options.top_k
        self._model, self._norm, self._head = model, final_norm_of(model), model.get_output_embeddings()
        self._bare_head = self._head.forward  # before another method wraps it
        self._last_layer = len(layers_of(model)) - 1
        self._layer = 3 * self._last_layer // 4 if options.exit_layer is None else options.exit_layer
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
            self._exit_head = torch.from_numpy(calibration.arrays["exit_head"])

    def blocks(self, step: Step) -> list[int]:
        return list(step.once(continuation_blocks).tolist())

    def hook_into(self, hooks: Hooks) -> None:
        hooks.watch_layer(self._layer, self._guess)
        hooks.watch_layer(self._last_layer, self._prefetch)

    def _guess(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        step, (tokens, new, kept, _) = forward.step, forward.positions
        positions, candidates, estimates, *_ = step.once(gather_evidence)
        rows, columns = np.divmod(np.arange(len(tokens) * new)[kept], new)
        scores = np.log(estimates, dtype=np.float32)
        if self._kind != "continuations":  # the table will have its say in the logits too
            last = hidden.reshape(len(tokens), new, -1)[:, -1]
            scores += _EXIT_WEIGHT * self._exit_scores(last, rows[positions], candidates)
        is_last = (columns == new - 1).astype(np.int64)
        step.results[self] = guess_next(step, positions, candidates, scores, is_last, self._top_k)
        return hidden

    @torch.no_grad()
    def _exit_scores(self, hidden: torch.Tensor, rows: Array, candidates: Array) -> Array:
        """Scores the candidates by the model's own head. It is the step's one wait for the device."""
        dtype = self._model.dtype
        states = self._norm(hidden.to(device_of(self._norm), dtype)).to(device_of(self._head), torch.float32)
        if self._exit_head is not None:
            self._exit_head = self._exit_head.to(states.device)
            states = torch.addmm(self._exit_head[-1], states, self._exit_head[:-1])
        if not is_plain(weights := self._head.weight):  # only the head itself can read them
            scores = self._bare_head(states.to(dtype))[rows, candidates]
        elif weights.is_cpu and weights.dtype == torch.float32 and weights.is_contiguous():
            return dot_rows(states.contiguous().numpy(), weights.detach().numpy(), rows, candidates)
        else:
            places = upload(np.stack([rows, candidates]), states.device)
            scores = (states[places[0]] * weights[places[1]]).sum(-1)
        return scores.float().cpu().numpy()  # type: ignore[no-any-return]

    def _prefetch(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        """Asks for the guessed phrases' records, now that their index pages have had some layers' time to come."""
        if (guess := forward.step.results.get(self)) and len(guess.probabilities):
            prefetch_guessed(guess, self._vector_map.addresses(guess.step) if self._vector_map else None)
        return hidden
