"""Puts a memory into a model's forward pass, and takes it out again."""

import functools
import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

import numpy as np
import torch
from transformers import Cache

from gramtable.decoding.step import Positions
from gramtable.engines.transformers import history
from gramtable.engines.transformers.architecture import overridden
from gramtable.engines.transformers.hooks import Schedule, uncompiled
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_MARK = "_gramtable_attached"
_LOSS_OPTIONS = ("num_items_in_batch", "shift_labels", "ignore_index")


class Attachment:
    """Wraps `forward` itself, because hooks on the model would miss a direct call of it."""

    def __init__(self, model: Any, schedule: Schedule, extras: Sequence[AbstractContextManager[None]] = ()) -> None:
        if hasattr(model, _MARK):
            raise Error(
                "This model already has a table attached. Leave that `with` block, or call its detach(), first."
            )
        self._model, self._schedule = model, schedule
        self._bare_forward = model.forward
        self._parameters = list(inspect.signature(model.forward).parameters)

        @functools.wraps(self._bare_forward)  # `generate` reads the signature
        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._forward(dict(zip(self._parameters, args, strict=False)) | kwargs)

        with ExitStack() as changes:
            for change in (*extras, overridden(model, **{"forward": forward, _MARK: self})):
                changes.enter_context(change)
            for hook in schedule.hook_into(model):
                changes.callback(hook.remove)
            self._changes = changes.pop_all()

    def detach(self) -> None:
        self._changes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def _forward(self, arguments: dict[str, Any]) -> Any:
        positions = self._positions(arguments)
        labels, return_dict = arguments.pop("labels", None), arguments.pop("return_dict", None)
        self._schedule.begin(positions)
        try:
            output = self._bare_forward(**arguments, return_dict=True)
            output.logits = self._schedule.finish(output.logits)
        finally:
            self._schedule.forget()
        if (cache := _cache_among(output)) is not None:
            history.remember(cache, positions.tokens)
        if labels is not None:
            loss = self._loss(output.logits, labels, arguments)
            if output.get("aux_loss") is not None:  # the router of a mixture of experts
                loss += getattr(self._model, "router_aux_loss_coef", 0) * output.aux_loss
            output = type(output)(**output, loss=loss)
        as_dict = self._model.config.return_dict if return_dict is None else return_dict
        return output if as_dict else output.to_tuple()

    @uncompiled
    def _positions(self, arguments: dict[str, Any]) -> Positions:
        input_ids = arguments.get("input_ids")
        if input_ids is None:
            raise Error("The memory matches tokens, so the model needs input_ids, not inputs_embeds, while attached.")
        if input_ids.ndim != 2:
            input_ids = input_ids.reshape(-1, input_ids.shape[-1])
        batch, new = input_ids.shape
        mask = arguments.get("attention_mask")
        earlier = history.recall(_cache_among(arguments), batch, new, mask)
        tokens = np.concatenate([earlier, history.text_tokens(input_ids, mask, earlier.shape[1])], axis=1)
        keep = arguments.get("logits_to_keep", 0) if "logits_to_keep" in self._parameters else 0
        ages, places = None, arguments.get("position_ids")
        if new > 1 and isinstance(places, torch.Tensor) and places.ndim == 2:
            ages = places.expand(batch, new).reshape(-1).cpu().numpy()  # packed documents each count from 0
        return Positions(tokens, new, _kept_positions(keep, batch, new), ages)

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor, arguments: dict[str, Any]) -> Any:
        options = {key: arguments[key] for key in _LOSS_OPTIONS if key in arguments}
        return self._model.loss_function(logits=logits, labels=labels, vocab_size=logits.shape[-1], **options)


def _cache_among(values: Any) -> Any:
    """By type, because the argument's name differs between models and versions of transformers."""
    return next((value for value in values.values() if isinstance(value, Cache)), None)


def _kept_positions(keep: int | torch.Tensor, batch: int, new: int) -> Array:
    """Applies transformers' `logits_to_keep` to the numbers of the positions."""
    positions = np.arange(batch * new).reshape(batch, new)
    if not isinstance(keep, torch.Tensor):
        return positions[:, -keep:].reshape(-1)
    chosen = keep.cpu().numpy()
    if chosen.ndim == 1:
        return positions[:, chosen].reshape(-1)
    return (positions[chosen] if chosen.dtype == bool else np.take_along_axis(positions, chosen, 1)).reshape(-1)
