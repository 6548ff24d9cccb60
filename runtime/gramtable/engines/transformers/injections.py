"""The papers' injections, `h' = h + strength * ReLU(cos(h, m)) * m`, and NGM's memories `m`."""

from collections.abc import Sequence

import numpy as np
import torch

from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_NGM_ORDERS = (2, 3)


def gated_sum(hidden: torch.Tensor, memories: Sequence[torch.Tensor], strength: float) -> torch.Tensor:
    states = hidden.reshape(-1, hidden.shape[-1]).float()
    moved = [memory.to(states) for memory in memories]
    change = sum(torch.cosine_similarity(states, memory).relu()[:, None] * memory for memory in moved)
    return (states + strength * change).to(hidden).reshape(hidden.shape)


def ngm_memories(embeddings: torch.nn.Embedding, tokens: Array, new: int, ages: Array | None) -> list[torch.Tensor]:
    """For each order, the mean embedding of that many tokens up to each new position, with zeros before the start."""
    most = max(_NGM_ORDERS)
    padded = np.pad(tokens[:, -(new + most - 1) :], ((0, 0), (most - 1, 0)), constant_values=BOUNDARY)
    recent = np.lib.stride_tricks.sliding_window_view(padded, most, axis=1)[:, -new:, ::-1].reshape(-1, most)
    if ages is not None:
        recent = np.where(np.arange(most) > ages[:, None], BOUNDARY, recent)
    ids = torch.from_numpy(recent.copy()).to(embeddings.weight.device)
    sums = (embeddings(ids.clamp_min(0)).float() * (ids >= 0)[..., None]).cumsum(1)
    return [sums[:, order - 1] / order for order in _NGM_ORDERS]
