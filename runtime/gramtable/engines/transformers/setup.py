"""What a method is made from: the model, and the arguments of `attach`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gramtable.engines.transformers.architecture import checked_layer, layers_of
from gramtable.methods import NGM, TFEngram, as_list
from gramtable_schemas.errors import Error


@dataclass(frozen=True)
class Setup:
    model: Any
    settings: Mapping[str, Any]  # by the name of each chosen method; None for one that has none
    layer: int | None = None  # after which "vectors" are added
    strength: float = 1.0

    def injection_layers(self, settings: NGM | TFEngram) -> list[int]:
        """Checks an injection's settings against the model, and returns its layers."""
        name, model, count = type(settings).__name__, self.model, len(layers_of(self.model))
        if not isinstance(settings.strength, int | float) or not math.isfinite(settings.strength):
            raise Error(f"{name}'s strength must be a number, not {settings.strength!r}.")
        if not count or model.get_input_embeddings().embedding_dim != model.config.get_text_config().hidden_size:
            raise Error(f"{name} needs a model with a list of layers that are as wide as its input embeddings.")
        asked = (min(1, count - 1), max(count // 2 - 1, 0)) if settings.layers is None else as_list(settings.layers)
        checked = {checked_layer(model, layer, f"{name}'s layer") for layer in asked}
        if not checked - {None}:
            raise Error(f"{name} needs at least one layer.")
        return sorted(layer for layer in checked if layer is not None)
