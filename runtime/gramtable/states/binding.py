"""Binds states to the weights that made them. With any others they are noise, and nothing would show it."""

import weakref
from typing import Any

import torch

from gramtable.states.running import read
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error
from gramtable_schemas.states import StateFormat

_PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)
_SAMPLES = 8
_known: weakref.WeakKeyDictionary[Any, tuple[Any, dict[str, str]]] = weakref.WeakKeyDictionary()


def format_for(model: Any, dtype: Any, layers: int | None) -> StateFormat:
    depth = model.config.num_hidden_layers
    if layers is not None and not 1 <= layers <= depth:
        raise Error(f"The model has {depth} layers, so the states of {layers} can't be kept. Choose from 1 to {depth}.")
    if dtype not in ("float32", "float16"):
        raise Error(f"States are stored as float32 or float16, not {dtype!r}.")
    ((conv, recurrent),) = read(model, torch.zeros((1, 2), dtype=torch.long), 1)
    weights = {
        name: " ".join(_checksum(values.to(precision)) for precision in _PRECISIONS)
        for name, values in model.backbone.named_parameters()
    }
    return StateFormat(model.name_or_path, dtype, layers or depth, conv.shape[1:], recurrent.shape[1:], weights)


def check_bound(model: Any, state_format: StateFormat, holder: object) -> None:
    ours, theirs = _checksums(model), state_format.weights
    if differing := [name for name in ours | theirs if ours.get(name, "?") not in theirs.get(name, "")]:
        raise Error(
            f"{holder} holds states of the model '{state_format.model}', and this model has other weights, beginning "
            f"with {differing[0]}. Use that model, in the precision that made the states, or make them again."
        )


def _checksums(model: Any) -> dict[str, str]:
    """Checksums the weights, again only after a change. torch notes none through `.data`, as merged adapters use."""
    named = dict(model.backbone.named_parameters())
    versions = [(values.data_ptr(), values.is_inference() or values._version) for values in named.values()]
    samples = [values.detach().reshape(-1)[:: values.numel() // _SAMPLES + 1] for values in named.values()]
    stamp = versions, _checksum(torch.cat(samples))
    if model not in _known or _known[model][0] != stamp:
        _known[model] = stamp, {name: _checksum(values) for name, values in named.items()}
    return _known[model][1]


def _checksum(values: torch.Tensor) -> str:
    return checksum(values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
