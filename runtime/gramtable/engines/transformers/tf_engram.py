"""TF-Engram's injection, which adds a phrase's vector to the hidden state through a cosine gate."""

import torch

from gramtable.decoding.step import CalibratedTable
from gramtable.engines.transformers.hooks import ForwardPass, Hooks
from gramtable.engines.transformers.ngm import gated_sum
from gramtable.engines.transformers.setup import Setup
from gramtable.engines.transformers.vectors import VectorMap, VectorMethod, require_vectors
from gramtable_schemas.errors import Error


class TFEngramInjection(VectorMethod):
    vector_map: VectorMap

    def __init__(self, setup: Setup, table: CalibratedTable) -> None:
        settings = setup.settings["tf_engram"]
        self._layers, self._strength = setup.injection_layers(settings), settings.strength
        if settings.selection not in ("longest", "weighted"):
            raise Error(f"TFEngram's selection is 'longest' or 'weighted', not {settings.selection!r}.")
        require_vectors(setup, table)
        self.vector_map = VectorMap(setup, table, table.arrays["embedding_map"], settings.selection == "weighted")

    def hook_into(self, hooks: Hooks) -> None:
        for layer in self._layers:
            hooks.after_layer(layer, self._inject)

    def _inject(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        mapped = forward.step.once(self.vector_map.mapped)
        return hidden if mapped is None else gated_sum(hidden, [mapped], self._strength)
