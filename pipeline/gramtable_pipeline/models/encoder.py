"""The sentence encoder, loaded once in each process."""

import functools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from gramtable.pretrained.encoder import new_encoder
from gramtable.pretrained.loading import load_pretrained
from gramtable_pipeline.config import EmbedConfig
from gramtable_schemas.arrays import Array

_LEAST_ROWS = 16  # matrix libraries round smaller products in other ways
BLANK = "_"  # an encoder that adds no special tokens fails on an empty text


def check_encoder(name: str) -> str:
    """Refuses a wrong name without loading the model. For a Hub model, returns the commit that the name means now."""
    return Path(load_pretrained(_fetch_description, name, "encoder")).parent.name


def _fetch_description(name: str) -> Any:
    from transformers.utils import cached_file

    repository = name if "/" in name or Path(name).is_dir() else f"sentence-transformers/{name}"
    try:
        return cached_file(repository, "modules.json")
    except OSError:
        return cached_file(name, "config.json")


@functools.lru_cache(maxsize=2)
def _load(name: str, is_quantized: bool) -> Any:
    from gramtable_pipeline.models.precision import quantize

    model = new_encoder(name)
    if is_quantized:
        quantize(model)
    return model


def encode(config: EmbedConfig, texts: list[str], device: str) -> Array:
    """Encodes texts as vectors of unit length.

    A batch has texts of one length, so no work goes into padding, and a text's vector does not depend on which others
    are encoded with it.
    """
    import torch

    from gramtable_pipeline.models.precision import supported

    precision = supported(config.precision, device)
    model = _load(config.encoder, precision == "int8").to(device)
    lengths, order, batches = _lengths(model, texts), [], []
    texts = [text if length else BLANK for text, length in zip(texts, lengths, strict=True)]
    for length in np.unique(lengths):
        places = np.flatnonzero(lengths == length)
        for own in np.array_split(places, -(-len(places) // config.batch_size)):
            batch = [texts[place] for place in np.resize(own, max(len(own), _LEAST_ROWS))]
            with torch.autocast(model.device.type, torch.bfloat16) if precision == "bfloat16" else nullcontext():
                vectors = model.encode(batch, batch_size=len(batch), show_progress_bar=False)
            batches.append(vectors[: len(own)])
            order.append(own)
    ordered = np.concatenate(batches, dtype=np.float32)[np.concatenate(order).argsort()]
    units: Array = ordered / np.linalg.norm(ordered, axis=1, keepdims=True).clip(1e-12)
    return units


def _lengths(model: Any, texts: list[str]) -> Array:
    if not callable(model.tokenizer):  # a static embedding, which pads nothing
        return np.ones(len(texts))
    encoded = model.tokenizer(texts, truncation=True, return_attention_mask=False, return_token_type_ids=False)
    return np.array(list(map(len, encoded["input_ids"])))
