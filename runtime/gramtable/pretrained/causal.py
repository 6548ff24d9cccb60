"""Finds the causal language model in what a user has passed, and the cache in a call of it."""

from typing import Any

import torch
from transformers import Cache, PreTrainedModel

from gramtable_schemas.errors import Error


def causal_model(model: Any) -> Any:
    """Returns the language model itself, under any wrapper such as PEFT's or `torch.compile`'s."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    inner = next((module for module in modules if isinstance(module, PreTrainedModel)), None)
    if inner is None or not inner.can_generate() or inner.config.is_encoder_decoder:
        raise Error(f"{type(model).__name__} is not a causal language model. Load one with AutoModelForCausalLM.")
    return inner


def cache_among(values: Any) -> Any:
    """Finds the cache by its type, because its name differs between models and versions of transformers."""
    for value in values.values():
        if isinstance(value, Cache):
            return value
    return None
