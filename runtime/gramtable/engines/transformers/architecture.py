"""Finds the parts of a Hugging Face model, whatever its architecture calls them."""

from itertools import chain
from typing import Any

import torch

from gramtable_schemas.errors import Error

_FINAL_NORMS = ("norm", "ln_f", "norm_f", "final_layernorm", "final_layer_norm", "final_norm")


def device_of(module: torch.nn.Module) -> torch.device:
    """Finds where a module's tensors are. One that is offloaded, or packed by quantization, counts as on the CPU."""
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors if not tensor.is_meta), torch.device("cpu"))


def vocab_size_of(model: Any) -> int:
    """Counts the head's outputs. Its weight can't tell: quantization packs it, or makes it a method."""
    return int(getattr(model.get_output_embeddings(), "out_features", 0) or model.config.get_text_config().vocab_size)


def is_plain(weights: Any) -> bool:
    """Tells whether these are ordinary numbers in memory. Quantizers keep theirs in subclasses, or in single bytes."""
    is_ordinary = type(weights) in (torch.nn.Parameter, torch.Tensor)
    return is_ordinary and weights.is_floating_point() and weights.element_size() > 1 and not weights.is_meta


def layers_of(model: Any) -> list[torch.nn.Module]:
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = (module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList))
    return next((list(layers) for layers in lists if len(layers) == count), [])


def final_norm_of(model: Any) -> torch.nn.Module:
    children = dict(model.get_decoder().named_children())
    return next((children[name] for name in _FINAL_NORMS if children.get(name)), torch.nn.Identity())


def hidden_of(output: Any) -> torch.Tensor:
    """Picks the hidden states from a layer's output, where they are alone or first in a tuple."""
    hidden: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return hidden


def stop_tokens_of(model: Any) -> list[int]:
    stops = model.generation_config.eos_token_id
    return [stops] if isinstance(stops, int) else list(stops or ())


def checked_layer(model: Any, layer: int | None, name: str) -> int | None:
    if layer is None:
        return None
    count = len(layers_of(model))
    if not isinstance(layer, int) or not -count <= layer < count:
        raise Error(f"{name}={layer!r} is not a layer of this model, which has {count}, counted from 0.")
    return layer % count
