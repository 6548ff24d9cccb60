"""Runs a state-space model from a given state, and takes the state that it ends in."""

import copy
import sys
from functools import partial
from typing import Any

import torch
from transformers import DynamicCache

from gramtable_schemas.errors import Error
from gramtable_schemas.states import State

_SUPPORTED = ("mamba", "mamba2", "falcon_mamba")
_TABLES = ("_modules", "_forward_hooks", "_forward_pre_hooks")
_LEAST_CHUNK = 16  # that Mamba2's GPU kernel scans


def is_recurrent(config: Any) -> bool:
    return config.model_type in _SUPPORTED


def starting_from(model: Any, state: State | None) -> Any:
    """Returns a model with the same weights whose sequences begin in `state`. Threads can share the original."""
    if "forward" in vars(model) or "forward" in vars(model.backbone):
        raise Error("This model's forward has been replaced. Load it on one device, and with no table attached.")
    twin, backbone = _shallow(model), _shallow(model.backbone)
    blocks = [_shallow(block) for block in backbone.layers]
    for block in blocks:
        block.mixer = _shallow(block.mixer)
    twin.backbone, backbone.layers = backbone, torch.nn.ModuleList(blocks)
    backbone.register_forward_pre_hook(partial(_begin, state), with_kwargs=True)
    return twin


@torch.inference_mode()
def read(model: Any, tokens: torch.Tensor, layers: int, start: State | None = None) -> list[State]:
    """Returns the lower layers' state after each row of tokens. Rows have one length: padding would decay a state."""
    backbone = starting_from(model, start).backbone
    backbone.layers = backbone.layers[:layers]
    cache = DynamicCache(config=model.config)
    backbone(tokens.to(model.device), cache=cache, use_cache=True)
    parts = [
        torch.stack([get(layer) for layer in range(layers)], dim=1).float().cpu().numpy()
        for get in (cache.get_conv_state, cache.get_recurrent_state)
    ]
    return list(map(State, *parts))


def _shallow(module: Any) -> Any:
    """Copies a module, sharing its tensors and children but not its tables of children and of hooks."""
    twin = copy.copy(module)
    vars(twin).update({name: table.copy() for name, table in vars(module).items() if name.startswith(_TABLES)})
    return twin


def _begin(state: State | None, backbone: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    ids = args[0] if args else kwargs["input_ids"]
    cache = DynamicCache(config=backbone.config) if kwargs.get("cache") is None else kwargs["cache"]
    if state and not cache.has_previous_state(0):
        for layer, (conv, recurrent) in enumerate(zip(*map(torch.from_numpy, state), strict=True)):
            cache.update_conv_state(conv.to(ids.device, backbone.dtype).expand(len(ids), *conv.shape), layer)
            cache.update_recurrent_state(recurrent.to(ids.device).float().expand(len(ids), *recurrent.shape), layer)
    if backbone.config.model_type == "mamba2":
        # It pads its input to a whole chunk. Longer inputs keep the model's size, because another rounds differently.
        enough = max(_LEAST_CHUNK, 1 << (ids.shape[1] - 1).bit_length())
        for block in backbone.layers:
            block.mixer.chunk_size = min(backbone.config.chunk_size, enough)
    elif cache.has_previous_state(0):
        # Mamba's scan of several tokens drops the state that it is given. Asked for every step's state, it steps.
        cache.get_recurrent_states_to_keep = lambda *_: sys.maxsize
    return args, kwargs | {"cache": cache}
