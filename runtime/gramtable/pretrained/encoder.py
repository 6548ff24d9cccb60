"""The sentence encoder that turns a query into a vector."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gramtable.extras import needs_extra
from gramtable.pretrained.loading import load_pretrained
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_SAME_KEY = 0.999
SAME_KEY_IN_HALF = 0.98  # stored vectors may have been computed in the checkpoint's own 16 bits


@functools.lru_cache(maxsize=1)
def load_encoder(name: str) -> Any:
    return new_encoder(name)


def new_encoder(name: str) -> Any:
    """Loads an encoder in float32, whatever its checkpoint holds. In 16 bits a text's vector depends on its batch."""
    with needs_extra("search", "Searching by meaning"):
        from sentence_transformers import SentenceTransformer
    encoder = load_pretrained(SentenceTransformer, name, "encoder", device="cpu")
    encoder.was_half = any(weights.element_size() < 4 for weights in encoder.parameters())
    return encoder.float()


def query_vector(encoder: Any, text: str) -> Array:
    vector: Array = encoder.encode_query(checked_text(text), normalize_embeddings=True, show_progress_bar=False)
    return vector


def key_vectors(encoder: Any, texts: list[str]) -> Array:
    vectors: Array = encoder.encode_document(texts, normalize_embeddings=True, show_progress_bar=False)
    return vectors


def check_same_encoder(
    encoder: Any, now: Array, stored: ArrayLike, holder: object, name: str | None, least: float = _SAME_KEY
) -> None:
    """Refuses another encoder, by the median cosine between some stored vectors and the same texts' vectors now."""
    cosine = np.median((now * stored).sum(-1)) if now.shape == np.shape(stored) else 0
    if not cosine >= min(least, SAME_KEY_IN_HALF if getattr(encoder, "was_half", False) else 1):
        raise Error(f"The vectors in {holder} come from the encoder '{name}', and this one gives others. Use that one.")


def checked_text(text: str) -> str:
    if not isinstance(text, str) or not text.strip() or text.encode(errors="replace").decode() != text:
        raise Error(f"Expected some text, valid as UTF-8, and got {text!r:.60}.")
    return text
