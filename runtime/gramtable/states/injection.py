"""Answering from retrieved states, wherever they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.pretrained.causal import causal_model
from gramtable.pretrained.encoder import checked_text
from gramtable.states.attention import PrefixCache
from gramtable.states.binding import check_bound
from gramtable.states.prompts import Prompter
from gramtable.states.recurrent import is_recurrent, read, starting_from
from gramtable_schemas.errors import Error
from gramtable_schemas.states import State, StateFormat


class StateSource(NamedTuple):
    holder: object
    format: StateFormat
    load: Callable[[], Any]  # a `State`, a record of keys and values, or None if the chunk has to be read
    # For an attention model, its tokens at the start of a prompt, with the chat's opening, and after another chunk.
    first: tuple[int, ...] = ()
    later: tuple[int, ...] = ()


@dataclass(frozen=True)
class Chunk:
    """A state that a search has found, with the text that the model read to reach it."""

    id: int
    text: str
    tokens: tuple[int, ...] = field(repr=False)
    score: float
    _source: StateSource = field(repr=False, compare=False)


class _Start(NamedTuple):
    """A model that is ready for the question, or a cache and all the tokens before the question, some of them in it."""

    model: Any
    cache: PrefixCache | None = None
    lead: tuple[int, ...] = ()


class Injecting(ABC):
    """Starts from the first chunk's state, and reads the other chunks. That equals reading them all, in order.

    With `score_temperature`, recurrent states are averaged instead, by the softmax of their scores over it. That is the
    paper's way, and an approximation: the model never reaches such a state by reading.
    """

    @property
    @abstractmethod
    def _prompter(self) -> Prompter: ...

    def question_ids(self, question: str) -> list[int]:
        """Tokenizes a question as it follows the chunks. For a chat model, that includes the end of the user's turn."""
        return list(self._prompter.question(checked_text(question)))

    def logits(
        self, model: Any, question_ids: Any, chunks: Sequence[Chunk], *, score_temperature: float | None = None
    ) -> torch.Tensor:
        """Returns the logits for each of the question's tokens, which are `[n]` or `[batch, n]`."""
        (primed, cache, lead), ids = _prepared(model, question_ids, chunks, score_temperature, self._prompter)
        rows = torch.atleast_2d(ids)
        options = {"cache": _repeated(cache, len(rows))} if cache else {}
        with torch.no_grad():
            unread = _after(lead[cache.get_seq_length() if cache else 0 :], rows)
            logits: torch.Tensor = primed(unread, **options).logits[:, -rows.shape[1] :]
        return logits[0] if ids.ndim == 1 else logits

    def generate(
        self,
        model: Any,
        question_ids: Any,
        chunks: Sequence[Chunk],
        *,
        score_temperature: float | None = None,
        **options: Any,
    ) -> Any:
        """Calls `model.generate` with the `options`, and returns rows of the question's tokens and the new ones."""
        (primed, cache, lead), ids = _prepared(model, question_ids, chunks, score_temperature, self._prompter)
        mask = options.pop("attention_mask", None)
        if mask is not None and not torch.as_tensor(mask).all():
            raise Error("Padding would come between the state and the question. Ask one length at a time.")
        ids, config = _after(lead, torch.atleast_2d(ids)), options.get("generation_config") or primed.generation_config
        asked = {
            name: options.get(name, getattr(config, name))
            for name in ("num_beams", "num_return_sequences", "use_cache")
        }
        if cache and asked.pop("use_cache") is not False:
            rows = len(ids) * max(count or 1 for count in asked.values())
            options |= {"cache": _repeated(cache, rows), "cache_implementation": None}
        if "max_length" in options:
            options["max_length"] += len(lead)
        output = primed.generate(ids, attention_mask=torch.ones_like(ids), **options)
        if isinstance(output, torch.Tensor):
            return output[:, len(lead) :]
        output.sequences = output.sequences[:, len(lead) :]
        return output


def _after(lead: Sequence[int], rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([rows.new_tensor([lead]).expand(len(rows), -1), rows], dim=1)


def _repeated(cache: PrefixCache, rows: int) -> PrefixCache:
    if rows > 1:
        cache.batch_repeat_interleave(rows)
    return cache


def _prepared(
    model: Any, question: Any, chunks: Sequence[Chunk], temperature: float | None, prompter: Prompter
) -> tuple[_Start, torch.Tensor]:
    model = causal_model(model)
    if not isinstance(chunks, Sequence) or not all(isinstance(chunk, Chunk) for chunk in chunks):
        raise Error("chunks must be a list of those that a search has returned.")
    ids = _token_ids(question, model.config.get_text_config().vocab_size).to(model.device)
    for chunk in chunks:
        check_bound(model, chunk._source.format, chunk._source.holder)
    if temperature is not None and not (temperature > 0 and is_recurrent(model.config)):
        raise Error(f"score_temperature averages recurrent states, and must be above 0. Leave out {temperature}.")
    if not chunks:
        return _Start(model, None, prompter.opening()), ids
    if not is_recurrent(model.config):
        return _from_keys(model, chunks), ids
    state = _read_in_turn(model, chunks) if temperature is None else _averaged(model, chunks, temperature)
    return _Start(starting_from(model, state)), ids


def _from_keys(model: Any, chunks: Sequence[Chunk]) -> _Start:
    best, *others = (chunk._source for chunk in chunks)
    cache = PrefixCache(model, best.format, best.first)
    if (record := best.load()) is not None:
        cache.load(record)
    return _Start(model, cache, (*best.first, *chain.from_iterable(other.later for other in others)))


def _read_in_turn(model: Any, chunks: Sequence[Chunk]) -> State | None:
    """A conversation's consolidated state has no tokens, so it goes first."""
    first, *others = sorted(chunks, key=lambda chunk: bool(chunk.tokens))
    if not all(chunk.tokens for chunk in others):
        raise Error("Two consolidated states can't both be read. Give one, or a score_temperature to average them.")
    state: State | None = first._source.load()
    unread = [token for chunk in (others if state else [first, *others]) for token in chunk.tokens]
    return read(model, torch.tensor([unread]), model.config.num_hidden_layers, state)[0] if unread else state


def _averaged(model: Any, chunks: Sequence[Chunk], temperature: float) -> State:
    """A layer that a chunk lacks counts as one that has read nothing."""
    weights = (torch.tensor([chunk.score for chunk in chunks], dtype=torch.float64) / temperature).softmax(0).tolist()
    own = chunks[0]._source.format
    shapes, depth = (own.conv_shape, own.recurrent_shape), model.config.num_hidden_layers
    total = State(*(np.zeros((depth, *shape), np.float32) for shape in shapes))
    for chunk, weight in zip(chunks, weights, strict=True):
        for sums, part in zip(total, _read_in_turn(model, [chunk]) or (), strict=True):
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
