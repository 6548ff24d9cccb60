"""NGM, which adds the mean input embeddings of the last few tokens to the hidden state."""

from collections.abc import Sequence

import numpy as np
import torch

from gramtable.decoding.step import Method
from gramtable.engines.transformers.architecture import device_of
from gramtable.engines.transformers.hooks import ForwardPass, Hooks
from gramtable.engines.transformers.setup import Setup
from gramtable.storage.device import upload
from gramtable_schemas.keys import BOUNDARY

_ORDERS = (2, 3)


def gated_sum(hidden: torch.Tensor, memories: Sequence[torch.Tensor], strength: float) -> torch.Tensor:
    """Computes the papers' injection, `h + strength * sum(ReLU(cos(h, m)) * m)`."""
    states = hidden.reshape(-1, hidden.shape[-1]).float()
    moved = [memory.to(states) for memory in memories]
    change = sum(torch.cosine_similarity(states, memory).relu()[:, None] * memory for memory in moved)
    return (states + strength * change).to(hidden).reshape(hidden.shape)


class NGMInjection(Method):
    reads_table = False

    def __init__(self, setup: Setup) -> None:
        settings = setup.settings["ngm"]
        self._layers, self._strength = setup.injection_layers(settings), setup.strength * settings.strength
        self._embeddings = setup.model.get_input_embeddings()

    def hook_into(self, hooks: Hooks) -> None:
        for layer in self._layers:
            hooks.after_layer(layer, self._inject)

    def _inject(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        """Adds, for each order, the mean embedding of that many tokens, with zeros before the start."""
        latest = forward.positions.contexts()[:, : -max(_ORDERS) - 1 : -1]
        padded = np.pad(latest, ((0, 0), (0, max(_ORDERS) - latest.shape[1])), constant_values=BOUNDARY)
        ids = upload(padded, device_of(self._embeddings))
        embedded = self._embeddings(ids.clamp_min(0)).float()
        sums = (embedded * (ids >= 0)[..., None].to(embedded.device)).cumsum(1)
        return gated_sum(hidden, [sums[:, order - 1] / order for order in _ORDERS], self._strength)
