"""TF-Engram's map into the model's space, which its paper leaves open: onto the mean embedding of a phrase's tokens."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.calibration.ridge import Ridge
from gramtable_schemas.arrays import Array
from gramtable_schemas.phrases import FRAME_PHRASES

_PHRASES = 8192
_PENALTY = 1.0


@torch.no_grad()
def fit_embedding_map(model: Any, reader: PhraseReader) -> Array:
    """Fitted on the most frequent phrases that have a vector."""
    embeddings = model.get_input_embeddings()
    ridge = Ridge(reader.dim, embeddings.weight.shape[1])
    slots = np.arange(min(_PHRASES, len(reader.vector_store or ())))
    frame, places = lru_cache(1)(reader.frame), (divmod(n, FRAME_PHRASES) for n in reader.slot_map.ids(slots).tolist())
    phrases = (torch.tensor(frame(number).phrase(place).tokens) for number, place in places)
    means = [embeddings(tokens.clamp_max(len(embeddings.weight) - 1).to(model.device)).mean(0) for tokens in phrases]
    ridge.add(torch.from_numpy(reader.vectors_in(slots)), torch.stack(means))
    return ridge.solve(_PENALTY).float().numpy()
