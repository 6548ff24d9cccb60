"""Answering from retrieved states, wherever they are stored."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.states.binding import check_bound
from gramtable.states.running import recurrent_model, starting_from
from gramtable_schemas.errors import Error
from gramtable_schemas.states import State, StateFormat


class Origin(NamedTuple):
    holder: object
    format: StateFormat
    load: Callable[[], State]


@dataclass(frozen=True)
class Chunk:
    """A state that a search has found, with the text that the model read to reach it."""

    id: int
    text: str
    tokens: tuple[int, ...] = field(repr=False)
    score: float
    _origin: Origin = field(repr=False, compare=False)


class Injecting:
    """One chunk gives exactly what reading it would. Several are averaged by the softmax of their scores over
    `score_temperature`, which is an approximation: the model never reaches such a state by reading."""

    def logits(
        self, model: Any, question_ids: Any, chunks: Sequence[Chunk], *, score_temperature: float = 1.0
    ) -> torch.Tensor:
        """Returns the logits for each of the question's tokens, which are `[n]` or `[batch, n]`."""
        primed, ids = _prepared(model, question_ids, chunks, score_temperature)
        with torch.no_grad():
            logits: torch.Tensor = primed(torch.atleast_2d(ids)).logits
        return logits[0] if ids.ndim == 1 else logits

    def generate(
        self, model: Any, question_ids: Any, chunks: Sequence[Chunk], *, score_temperature: float = 1.0, **options: Any
    ) -> Any:
        """Calls `model.generate` with the `options`, and returns rows of the question's tokens and the new ones."""
        primed, ids = _prepared(model, question_ids, chunks, score_temperature)
        mask = options.pop("attention_mask", None)
        if mask is not None and not torch.as_tensor(mask).all():
            raise Error("Padding would decay the state. Ask questions of different lengths one at a time.")
        ids = torch.atleast_2d(ids)
        return primed.generate(ids, attention_mask=torch.ones_like(ids), **options)


def _prepared(model: Any, question: Any, chunks: Sequence[Chunk], temperature: float) -> tuple[Any, torch.Tensor]:
    model = recurrent_model(model)
    if not isinstance(chunks, Sequence) or not all(isinstance(chunk, Chunk) for chunk in chunks):
        raise Error("chunks must be a list of those that a search has returned.")
    ids = _token_ids(question, model.config.vocab_size).to(model.device)
    for chunk in chunks:
        check_bound(model, chunk._origin.format, chunk._origin.holder)
    if not temperature > 0:
        raise Error(f"score_temperature must be above 0, not {temperature}.")
    if len(chunks) < 2:
        return starting_from(model, chunks[0]._origin.load() if chunks else None), ids
    warnings.warn("Composing several states is an approximation. Only one chunk equals reading.", stacklevel=3)
    weights = (torch.tensor([chunk.score for chunk in chunks], dtype=torch.float64) / temperature).softmax(0).tolist()
    return starting_from(model, _weighted_sum(chunks, weights)), ids


def _weighted_sum(chunks: Sequence[Chunk], weights: list[float]) -> State:
    """Blends states. A layer that a chunk lacks counts as one that has read nothing."""
    deepest = max((chunk._origin.format for chunk in chunks), key=lambda own: own.layers)
    shapes = (deepest.conv_shape, deepest.recurrent_shape)
    total = State(*(np.zeros((deepest.layers, *shape), np.float32) for shape in shapes))
    for chunk, weight in zip(chunks, weights, strict=True):
        for sums, part in zip(total, chunk._origin.load(), strict=True):
            sums[: len(part)] += np.float32(weight) * part
    return total


def _token_ids(question: Any, vocab_size: int) -> torch.Tensor:
    refusal = Error(f"question_ids must be token IDs below {vocab_size:,}: one row of them, or rows of one length.")
    try:
        ids = torch.as_tensor(question)
    except (TypeError, ValueError, RuntimeError) as error:
        raise refusal from error
    if ids.ndim not in (1, 2) or not ids.numel() or ids.is_floating_point():
        raise refusal
    if ids.long().min() < 0 or ids.long().max() >= vocab_size:
        raise refusal
    return ids.long()
