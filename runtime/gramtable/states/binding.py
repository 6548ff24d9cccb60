"""Binds states to the weights that made them. With any others they are noise, and nothing would show it."""

import json
import weakref
from typing import Any

import torch
from transformers import DynamicCache

from gramtable.states.attention import key_shape_of
from gramtable.states.recurrent import is_recurrent, read
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error
from gramtable_schemas.states import StateFormat

_PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)
_SAMPLES = 8
_ATTENTION_SETTINGS = ("rope_parameters", "sliding_window", "layer_types", "rms_norm_eps", "query_pre_attn_scalar")
_PLACE = "gramtable-turn"
_known: weakref.WeakKeyDictionary[Any, tuple[Any, dict[str, str]]] = weakref.WeakKeyDictionary()


def format_for(model: Any, dtype: Any, layers: int | None, tokenizer: Any = None) -> StateFormat:
    """Describes a model's states. An attention model's begin with its `tokenizer`'s chat template, if that has one."""
    _check_transformers()
    weights = {
        name: " ".join(_checksum(values.to(precision)) for precision in _PRECISIONS)
        for name, values in model.base_model.named_parameters()
    }
    if not is_recurrent(model.config):
        return _attention_format(model, "int8" if dtype == "auto" else dtype, layers, weights, tokenizer)
    depth, dtype = model.config.num_hidden_layers, "float32" if dtype == "auto" else dtype
    if layers is not None and not 1 <= layers <= depth:
        raise Error(f"The model has {depth} layers, so the states of {layers} can't be kept. Choose from 1 to {depth}.")
    if dtype not in ("float32", "float16"):
        raise Error(f"Recurrent states are stored as float32 or float16, not {dtype!r}.")
    ((conv, recurrent),) = read(model, torch.zeros((1, 2), dtype=torch.long), 1)
    return StateFormat(model.name_or_path, dtype, layers or depth, conv.shape[1:], recurrent.shape[1:], weights)


def _attention_format(
    model: Any, dtype: Any, layers: int | None, weights: dict[str, str], tokenizer: Any
) -> StateFormat:
    if not (shape := key_shape_of(model)):
        raise Error(
            f"The states of '{model.name_or_path}' can't be stored: its cache holds more than each token's keys and "
            "values, as a hybrid model's does. With a table of phrases, it reads the passages."
        )
    if layers not in (None, shape[0]):
        raise Error("An attention model needs the keys and values of all its layers. Leave layers unset.")
    if dtype not in ("float32", "float16", "int8"):
        raise Error(f"Keys and values are stored as int8, float16 or float32, not {dtype!r}.")
    turn = [{"role": "user", "content": _PLACE}]
    is_chat = getattr(tokenizer, "chat_template", None)
    rendered = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False) if is_chat else ""
    opening, _, closing = rendered.partition(_PLACE)
    return StateFormat(
        model.name_or_path, dtype, shape[0], (), (), weights | _settings_of(model), shape[1:], opening, closing
    )


def _settings_of(model: Any) -> dict[str, str]:
    """Keys also depend on some settings, which a config can change without a weight."""
    config = model.config.get_text_config()
    settings = {name: getattr(config, name, None) for name in _ATTENTION_SETTINGS}
    return {} if is_recurrent(config) else {"its config": checksum(json.dumps(settings, sort_keys=True).encode())}


def _check_transformers() -> None:
    if not hasattr(DynamicCache, "get_recurrent_states_to_keep"):
        raise Error("Stored states need a newer transformers. Install 5.27 or later.")


def check_bound(model: Any, state_format: StateFormat, holder: object) -> None:
    _check_transformers()
    ours, theirs = _checksums(model) | _settings_of(model), state_format.weights
    if differing := [name for name in ours | theirs if ours.get(name, "?") not in theirs.get(name, "")]:
        raise Error(
            f"{holder} holds states of the model '{state_format.model}', and this model has other weights, beginning "
            f"with {differing[0]}. Use that model, in the precision that made the states, or make them again."
        )


def _checksums(model: Any) -> dict[str, str]:
    """Checksums the weights, again only after a change. torch notes none through `.data`, as merged adapters use."""
    named = dict(model.base_model.named_parameters())
    versions = [(values.data_ptr(), values.is_inference() or values._version) for values in named.values()]
    samples = [values.detach().take(_places(values)).float().cpu() for values in named.values()]
    stamp = versions, _checksum(torch.cat(samples))
    if model not in _known or _known[model][0] != stamp:
        _known[model] = stamp, {name: _checksum(values) for name, values in named.items()}
    return _known[model][1]


def _places(values: torch.Tensor) -> torch.Tensor:
    return torch.arange(0, values.numel(), values.numel() // _SAMPLES + 1, device=values.device)


def _checksum(values: torch.Tensor) -> str:
    return checksum(values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
