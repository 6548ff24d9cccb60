"""Calls Hugging Face's loaders one at a time, and turns their failures into one short error."""

import threading
from typing import Any, Literal

from gramtable_schemas.errors import Error

Dtype = Literal["auto", "float32", "bfloat16", "float16"]

# transformers patches its classes while it loads. Two loads at once can leave every later model with untied weights.
LOADING = threading.RLock()


def load_pretrained(loader: Any, name: str, what: str, **options: Any) -> Any:
    """Calls a Hugging Face loader, whose failures come as many types and at great length."""
    try:
        with LOADING:
            return loader(name, **options)
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise Error(
            f"Can't load the {what} '{name}'. Give a Hugging Face model that you can download, "
            f"or a folder that holds one. ({reason})"
        ) from error


def auto_tokenizer(name: str, what: str = "tokenizer of the model") -> Any:
    """Loads a model's tokenizer.json. With mistral_common installed, transformers would take Mistral's own instead."""
    from transformers import AutoTokenizer

    return load_pretrained(AutoTokenizer.from_pretrained, name, what, mistral_format=False)
