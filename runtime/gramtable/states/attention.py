"""An attention model's keys and values for a prefix: taking them as the model reads, and starting from them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from gramtable_schemas.arrays import Array
from gramtable_schemas.states import StateFormat, split_tokens, with_tokens

_INT8_MOST = 127
_ROPES_BY_LENGTH = ("dynamic", "longrope")  # with these, a prefix's keys depend on how long the whole prompt is


def key_shape_of(model: Any) -> tuple[int, ...]:
    """Returns the layers, heads and width of the model's keys and values, or nothing if its cache holds more."""
    cache, rope = DynamicCache(config=model.config), str(getattr(model.config.get_text_config(), "rope_parameters", ""))
    is_plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
    if not is_plain or not model._supports_default_dynamic_cache() or any(name in rope for name in _ROPES_BY_LENGTH):
        return ()
    with torch.no_grad():
        model(torch.zeros((1, 1), dtype=torch.long, device=model.device), cache=cache)
    shapes = {getattr(part, "shape", None) for layer in cache.layers for part in (layer.keys, layer.values)}
    return (len(cache.layers), shape[1], shape[3]) if len(shapes) == 1 and (shape := shapes.pop()) else ()


class PrefixCache(DynamicCache):  # type: ignore[misc]
    """A cache whose first tokens have the precision of a stored state, whether they are loaded or read.

    Rounding them as they are read makes a reply the same either way.
    """

    def __init__(self, model: Any, state_format: StateFormat, tokens: Sequence[int]) -> None:
        super().__init__(config=model.config)
        self.tokens, self._format, self._device, self._dtype = tuple(tokens), state_format, model.device, model.dtype
        self._loaded = 0
        self._read: dict[int, list[torch.Tensor]] = {}  # by layer, the parts of its record

    def load(self, record: Array) -> None:
        """Takes as much of a record as begins like its `tokens`. A prefix's keys don't depend on what follows."""
        (tokens, data), own = split_tokens(record), self._format
        (heads, width), self._loaded = own.key_shape, len(os.path.commonprefix([tokens, self.tokens]))  # noqa: RUF071
        if not self._loaded:
            return
        by_layer = torch.from_numpy(data).to(self._device).view(own.layers, -1)
        size = 2 * heads * len(tokens) * width * np.dtype(own.dtype).itemsize
        pieces = [by_layer[:, :size].view(getattr(torch, own.dtype))]
        pieces += [by_layer[:, size:].view(torch.float16)] if own.dtype == "int8" else []
        shaped = (piece.unflatten(1, (2, 1, heads, len(tokens), -1))[..., : self._loaded, :] for piece in pieces)
        for layer, (keys, values) in enumerate(self._widened(list(shaped))):
            super().update(keys, values, layer)

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        if layer_idx not in self._read and (unread := len(self.tokens) - self._loaded):
            both = torch.stack([keys, values])
            self._read[layer_idx] = pieces = self._narrowed(both[..., :unread, :].float())
            both[..., :unread, :] = self._widened(pieces)
            keys, values = both
        return super().update(keys, values, layer_idx, *args, **kwargs)

    def record(self) -> bytes | None:
        """Returns the state after its `tokens`, if the model has read them all."""
        if self._loaded or len(self._read) < self._format.layers:
            return None
        by_layer = ([piece.to(self._device) for piece in own] for _, own in sorted(self._read.items()))
        pieces = [torch.stack(own).flatten(1) for own in zip(*by_layer, strict=True)]
        if not pieces[-1].isfinite().all():  # the scales, if there are any
            return None
        return with_tokens(self.tokens, torch.cat([own.view(torch.uint8) for own in pieces], 1).cpu().numpy().data)

    def _narrowed(self, both: torch.Tensor) -> list[torch.Tensor]:
        """Gives each few values of each token a scale, so that no token's rounding depends on another's."""
        if self._format.dtype != "int8":
            return [both.to(getattr(torch, self._format.dtype), copy=True)]
        groups = both.unflatten(-1, (-1, self._format.scaled_together))
        scales = (groups.abs().amax(-1) / _INT8_MOST).clamp_min(torch.finfo(torch.float16).tiny).half()
        return [(groups / scales[..., None]).round_().clamp_(-_INT8_MOST, _INT8_MOST).char().flatten(-2), scales]

    def _widened(self, pieces: list[torch.Tensor]) -> torch.Tensor:
        both, *scales = pieces
        both = both.float()
        for own in scales:
            both = both.unflatten(-1, (own.shape[-1], -1)).mul_(own[..., None]).flatten(-2)
        return both.to(self._dtype)


@torch.no_grad()
def record_after(model: Any, tokens: Sequence[int], state_format: StateFormat) -> bytes | None:
    cache = PrefixCache(model, state_format, tokens)
    model.base_model(torch.tensor([tokens], device=model.device), cache=cache, use_cache=True)
    return cache.record()
