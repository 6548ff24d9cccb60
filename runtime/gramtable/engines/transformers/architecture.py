"""Finds the parts of a Hugging Face model, whatever its architecture calls them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gramtable_schemas.errors import Error

_FINAL_NORMS = ("norm", "ln_f", "norm_f", "final_layernorm", "final_layer_norm", "final_norm")


@contextmanager
def overridden(model: Any, **attributes: Any) -> Iterator[None]:
    """Sets attributes on the instance for a while. It may have its own, such as the `forward` that accelerate sets."""
    own = {name: vars(model)[name] for name in attributes if name in vars(model)}
    vars(model).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(model)[name]
        vars(model).update(own)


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
