"""Keeps the tokens behind a KV cache on the cache, so that they follow it through copies, beams and rollbacks."""

import warnings
import weakref
from typing import Any

import numpy as np
import torch

from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_TOKENS, _IS_RECURRENT = "_gramtable_tokens", "_gramtable_is_recurrent"
_MOVES = ("reorder_cache", "batch_select_indices", "batch_repeat_interleave", "crop")


class _Move:
    """Stands in for a cache's method that moves or cuts its rows, and moves the tokens alike."""

    def __init__(self, cache: Any, method: str) -> None:
        self._cache = weakref.ref(cache)  # a cycle would keep the cache's tensors until the next collection
        self._method = method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        cache = self._cache()
        result = getattr(type(cache), self._method)(cache, *args, **kwargs)
        (argument,) = (*args, *kwargs.values())
        tokens = getattr(cache, _TOKENS)
        if self._method == "crop":
            setattr(cache, _TOKENS, tokens[:, : int(argument) or None])
            return result
        repeats = self._method == "batch_repeat_interleave"
        rows = np.arange(len(tokens)).repeat(argument) if repeats else torch.as_tensor(argument).cpu().numpy()
        setattr(cache, _TOKENS, tokens[rows])
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return _Move, (self._cache(), self._method)


def remember(cache: Any, tokens: Array) -> None:
    if not hasattr(cache, _TOKENS):
        for method in _MOVES:
            setattr(cache, method, _Move(cache, method))
        setattr(cache, _IS_RECURRENT, _is_recurrent(cache))
    setattr(cache, _TOKENS, tokens)


def _is_recurrent(cache: Any) -> bool:
    noted: bool | None = getattr(cache, _IS_RECURRENT, None)
    return bool(cache.layers) and all(cache.is_linear) if noted is None else noted


def cached_tokens(cache: Any, batch: int, new: int, mask: Any) -> Array:
    """Returns the `[batch, cached]` tokens behind a cache. Those that the memory has not seen are boundaries."""
    known = getattr(cache, _TOKENS, None)
    if known is None or len(known) != batch:
        known = np.empty((batch, 0), np.int64)
    if cache is None:
        length = mask.shape[1] - new if isinstance(mask, torch.Tensor) and mask.ndim == 2 else 0
    elif _is_recurrent(cache):  # recurrent states have no length
        return known if cache.has_previous_state() else known[:, :0]
    else:
        length = int(cache.get_seq_length())
    if length <= known.shape[1]:
        return known[:, :length]
    warnings.warn(
        "This call continues tokens that the memory has not seen, so no phrase can reach back into them. Fill the "
        "cache while the table is attached and pass on that same cache, or decode with use_cache=False.",
        stacklevel=1,
    )
    return np.pad(known, ((0, 0), (0, length - known.shape[1])), constant_values=BOUNDARY)


def text_tokens(input_ids: torch.Tensor, mask: Any, cached: int) -> Array:
    """Returns the new tokens, with padding as boundaries."""
    length = input_ids.shape[1]
    if isinstance(mask, dict):
        mask = mask.get("full_attention", next(iter(mask.values())))
    if isinstance(mask, torch.Tensor) and mask.ndim == 2:
        return np.where(mask.detach().cpu().bool().numpy()[:, -length:], input_ids.cpu().numpy(), BOUNDARY)
    if isinstance(mask, torch.Tensor) and mask.ndim == 4 and mask.shape[-1] >= cached + length:
        # `generate` expands the mask for a static cache. Padding is what may not attend to itself.
        own = mask[:, 0].diagonal(cached, -2, -1).to(input_ids.device)
        input_ids = input_ids.masked_fill(own < 0 if own.is_floating_point() else own == 0, BOUNDARY)
    return (input_ids if input_ids.is_cpu else input_ids.cpu()).numpy()
