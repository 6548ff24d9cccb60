"""The closed-form map from an inner layer's normed state to the model's last, for guessing its next token early."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gramtable.engines.transformers.architecture import device_of, final_norm_of, hidden_of, layers_of
from gramtable_pipeline.calibration.ridge import Ridge

_RELATIVE_PENALTY = 1e-3


class ExitFit:
    def __init__(self, model: Any, layer: int) -> None:
        self._model, self._layer = model, layer
        width = model.get_output_embeddings().in_features
        self._ridge = Ridge(width, width)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Learns from the forward passes that are made for other reasons."""
        inner: list[torch.Tensor] = []
        norm = final_norm_of(self._model)

        def add(_head: Any, inputs: tuple[torch.Tensor, ...]) -> None:
            if inner:  # or the head is called on its own
                self._ridge.add(norm(inner.pop().to(device_of(norm)))[0], inputs[0][0])

        layer = layers_of(self._model)[self._layer]
        with (
            layer.register_forward_hook(lambda _layer, _inputs, output: inner.append(hidden_of(output))),
            self._model.get_output_embeddings().register_forward_pre_hook(add),
        ):
            yield

    def solve(self) -> torch.Tensor:
        return self._ridge.solve(_RELATIVE_PENALTY * self._ridge.typical_square).float()
