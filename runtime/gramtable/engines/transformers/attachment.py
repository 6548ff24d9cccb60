"""Puts a table into a model's forward pass, and takes it out again."""

import functools
import inspect
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from gramtable.decoding.step import EVERY_POSITION
from gramtable.engines.attachment import Attachment, overridden
from gramtable.engines.transformers import history
from gramtable.engines.transformers.hooks import NO_FULL_GRAPH, Hooks, Positions, uncompiled
from gramtable.pretrained.causal import cache_among
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_LOSS_OPTIONS = ("num_items_in_batch", "shift_labels", "ignore_index")


class ModelAttachment(Attachment):
    """Wraps `forward` itself, because hooks on the model would miss a direct call of it."""

    def __init__(self, model: Any, hooks: Hooks) -> None:
        self._hooks, self._bare_forward = hooks, model.forward
        self._parameters = list(inspect.signature(model.forward).parameters)
        super().__init__(model)

    def _install(self, changes: ExitStack) -> None:
        model = self._model

        @functools.wraps(self._bare_forward)  # `generate` reads the signature
        def forward(*args: Any, **kwargs: Any) -> Any:
            return self._forward(dict(zip(self._parameters, args, strict=False)) | kwargs)

        def get_compiled_call(config: Any) -> Any:
            if config and config.fullgraph:
                raise Error(NO_FULL_GRAPH)
            return type(model).get_compiled_call(model, config)

        changes.enter_context(overridden(model, forward=forward, get_compiled_call=get_compiled_call))
        self._hooks.install(changes)

    def _forward(self, arguments: dict[str, Any]) -> Any:
        labels, return_dict = arguments.pop("labels", None), arguments.pop("return_dict", None)
        try:
            positions = self._begin(arguments)
            output = self._bare_forward(**arguments, return_dict=True)
            self._finish(positions, output)
        finally:
            self._hooks.forget()
        if labels is not None:
            loss = self._loss(output.logits, labels, arguments)
            if output.get("aux_loss") is not None:  # the router of a mixture of experts
                loss += getattr(self._model, "router_aux_loss_coef", 0) * output.aux_loss
            output = type(output)(**output, loss=loss)
        as_dict = self._model.config.return_dict if return_dict is None else return_dict
        return output if as_dict else output.to_tuple()

    @uncompiled
    def _begin(self, arguments: dict[str, Any]) -> Positions:
        self._hooks.begin(positions := self._positions(arguments))
        return positions

    @uncompiled
    def _finish(self, positions: Positions, output: Any) -> None:
        self._hooks.finish(output.logits)
        if (cache := cache_among(output)) is not None:
            history.remember(cache, positions.tokens)

    def _positions(self, arguments: dict[str, Any]) -> Positions:
        input_ids = arguments.get("input_ids")
        if input_ids is None:
            raise Error("The memory matches tokens, so the model needs input_ids, not inputs_embeds, while attached.")
        if input_ids.ndim != 2:
            input_ids = input_ids.reshape(-1, input_ids.shape[-1])
        batch, new = input_ids.shape
        mask = arguments.get("attention_mask")
        earlier = history.cached_tokens(cache_among(arguments), batch, new, mask)
        tokens = np.concatenate([earlier, history.text_tokens(input_ids, mask, earlier.shape[1])], axis=1)
        keep = arguments.get("logits_to_keep", 0) if "logits_to_keep" in self._parameters else 0
        position_ids, given = None, arguments.get("position_ids")
        if new > 1 and isinstance(given, torch.Tensor) and given.ndim == 2:
            position_ids = given.expand(batch, new).reshape(-1).cpu().numpy()  # packed documents each count from 0
        return Positions(tokens, new, _kept_positions(keep, batch, new), position_ids)

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor, arguments: dict[str, Any]) -> Any:
        options = {key: arguments[key] for key in _LOSS_OPTIONS if key in arguments}
        return self._model.loss_function(logits=logits, labels=labels, vocab_size=logits.shape[-1], **options)


def _kept_positions(keep: int | torch.Tensor, batch: int, new: int) -> Array | slice:
    """Applies transformers' `logits_to_keep` to the numbers of the positions."""
    if isinstance(keep, int) and (keep == 0 or keep >= new):
        return EVERY_POSITION
    positions = np.arange(batch * new).reshape(batch, new)
    if not isinstance(keep, torch.Tensor):
        return positions[:, -keep:].reshape(-1)
    chosen = keep.cpu().numpy()
    if chosen.ndim == 1:
        return positions[:, chosen].reshape(-1)
    return (positions[chosen] if chosen.dtype == bool else np.take_along_axis(positions, chosen, 1)).reshape(-1)
