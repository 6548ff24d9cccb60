"""The encoder and the reranker of a search, and the languages that they read."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCard
from py3langid import classify
from sentence_transformers import CrossEncoder
from transformers.utils import cached_file

from gramtable.pretrained.encoder import SAME_KEY_IN_HALF, check_same_encoder, key_vectors, load_encoder, query_vector
from gramtable.pretrained.loading import load_pretrained
from gramtable.pretrained.precision import supported
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_NO_LANGUAGE = "zxx"  # code and figures
_PAIRS_AT_ONCE = 2  # they are sorted by length, so little is padded
_LOCK = threading.Lock()  # a tokenizer serves one thread at a time


class Model:
    def __init__(self, name: str, model: Any) -> None:
        self.model, self._languages = model, _languages_on_card(name)

    def reads(self, text: str) -> bool:
        """Tells whether a text is in a language that the model's card lists. With no list, it reads any."""
        return not self._languages or classify(text)[0] in (*self._languages, _NO_LANGUAGE)


class Encoder(Model):
    def __init__(self, name: str) -> None:
        super().__init__(name, load_encoder(name))

    def check(self, text: str, stored: Array, table: object, name: str | None) -> None:
        """Refuses an encoder that does not give a text the vector which the table has for it."""
        with _LOCK:
            (again,) = key_vectors(self.model, [text])
        check_same_encoder(self.model, again, stored, table, name, SAME_KEY_IN_HALF)

    def vector(self, text: str) -> Array:
        with _LOCK:
            return query_vector(self.model, text).astype(np.float32)


class Reranker(Model):
    def __init__(self, name: str) -> None:
        model = load_pretrained(CrossEncoder, name, "reranker", device="cpu", activation_fn=torch.nn.Identity())
        if model.num_labels != 1:
            raise Error(f"'{name}' is no reranker: it gives {model.num_labels} scores for a passage instead of one.")
        super().__init__(name, model.to(getattr(torch, supported("bfloat16", "cpu"))))

    def logits(self, query: str, texts: Sequence[str]) -> Array:
        with _LOCK:
            pairs = [(query, text) for text in texts]
            return np.asarray(self.model.predict(pairs, batch_size=_PAIRS_AT_ONCE, show_progress_bar=False), float)


cached_encoder, cached_reranker = lru_cache(1)(Encoder), lru_cache(1)(Reranker)


def _languages_on_card(name: str) -> list[str]:
    try:
        card = cached_file(name if "/" in name else f"sentence-transformers/{name}", "README.md")
        listed = ModelCard.load(card, ignore_metadata_errors=True).data.get("language") or []
    except (OSError, ValueError):  # it has no card
        return []
    languages = [listed] if isinstance(listed, str) else [str(language).partition("-")[0] for language in listed]
    return [] if "multilingual" in languages else languages
