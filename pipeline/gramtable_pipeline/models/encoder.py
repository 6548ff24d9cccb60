"""The sentence encoder, loaded once in each process."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from gramtable.pretrained.encoder import new_encoder
from gramtable.pretrained.loading import load_pretrained
from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.writing.files import stamp_of
from gramtable_schemas.arrays import Array

_BATCH_TOKENS = 2048  # more would leave the CPU's cache
_LEAST_ROWS, _LEAST_TOKENS = 16, 256  # matrix libraries round smaller products in other ways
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
def _load(name: str, is_quantized: bool, _stamps: object) -> Any:
    """The stamps of a folder's files tell a long-lived worker that the encoder has been replaced."""
    from gramtable.pretrained.precision import quantize

    model = new_encoder(name).eval()
    if is_quantized:
        quantize(model)
    return model


def encode(config: EmbedConfig, texts: list[str], device: str, are_documents: bool = False) -> Array:
    """Encodes texts as vectors of unit length.

    A batch has texts of one length, so no work goes into padding, and a text's vector does not depend on which others
    are encoded with it.
    """
    import torch

    from gramtable.pretrained.precision import supported

    precision = supported(config.precision, device)
    stamps = tuple(map(stamp_of, sorted(Path(config.encoder).glob("*"))))
    model = _load(config.encoder, precision == "int8", stamps).to(device)
    prompt = (are_documents and model.prompts.get("document")) or model.prompts.get(model.default_prompt_name)
    with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
        if callable(model.tokenizer):
            vectors = _by_length(model, texts, prompt, config.batch_size)
        else:  # a static embedding, which pads nothing
            vectors = model.encode(texts, prompt=prompt, batch_size=config.batch_size, show_progress_bar=False)
    vectors = vectors.astype(np.float32, copy=False)
    units: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return units


def _by_length(model: Any, texts: list[str], prompt: str | None, batch_size: int) -> Array:
    """Tokenizes once, and runs the model once for all the texts that have the same tokens."""
    if not model.tokenizer("")["input_ids"]:
        texts = [text or BLANK for text in texts]
    features = model.preprocess(texts, prompt=prompt)
    is_token = features["attention_mask"].numpy() > 0
    if not (lengths := is_token.sum(1)).all():  # its tokenizer drops all of some text
        filled = [text if length else BLANK for text, length in zip(texts, lengths, strict=True)]
        return _by_length(model, filled, prompt, batch_size)
    by_token = [name for name, value in features.items() if getattr(value, "shape", None) == is_token.shape]
    order, parts = lengths.argsort(kind="stable"), []
    for length in np.unique(lengths):
        places = np.flatnonzero(lengths == length)
        unpadded = {name: features[name][places][is_token[places]].view(len(places), length) for name in by_token}
        _, firsts, copies = np.unique(unpadded["input_ids"].numpy(), axis=0, return_index=True, return_inverse=True)
        batches = []
        for own in np.array_split(firsts, -(-len(firsts) // min(batch_size, 1 + _BATCH_TOKENS // length))):
            rows = np.resize(own, max(len(own), min(_LEAST_ROWS, -(-_LEAST_TOKENS // length))))
            batch = {**features, **{name: values[rows].to(model.device) for name, values in unpadded.items()}}
            batches.append(model(batch)["sentence_embedding"][: len(own), : model.truncate_dim].float().cpu().numpy())
        parts.append(np.concatenate(batches)[copies.reshape(-1)])
    vectors: Array = np.concatenate(parts)[order.argsort()]
    return vectors
