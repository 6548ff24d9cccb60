"""A model's last hidden states on held-out text. The layers run once, and every fit then needs only the head."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.decoding.contexts import contexts_at
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import plain_tokenizer, start_tokens
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.models.causal import context_length
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import HOW_TO_HOLD_OUT

_WINDOW_TOKENS = 256
_CHECKING_SHARE = 8  # one passage in this many is kept from the fits, to choose among them
_MOST_CHECKING_TOKENS = 4096
_PIECE_TOKENS = 128  # larger logits would be mapped afresh for each piece, and their page faults double the time


class Piece(NamedTuple):
    """Some consecutive positions of a window."""

    tokens: Array  # the window's, up to the last target
    ends: Array  # the positions
    hidden: torch.Tensor

    @property
    def contexts(self) -> Array:
        return contexts_at(self.tokens, self.ends)

    @property
    def targets(self) -> torch.Tensor:
        return torch.from_numpy(self.tokens[self.ends + 1]).long().to(self.hidden.device)


class Recording:
    def __init__(self, model: Any, reader: PhraseReader, max_tokens: int, step: progress.Activity) -> None:
        self.model, self.reader, self._step = model, reader, step
        self._start = np.array(start_tokens(plain_tokenizer(reader.tokenizer_json())), np.int32)
        width = context_length(model, _WINDOW_TOKENS) - len(self._start)
        fitting, checking = held_out_windows(reader, width, max_tokens)
        self.tokens = sum(map(len, fitting + checking))
        self._is_plain = True  # or the model scales or caps what its head gives
        self.checking = [piece for window in self.tracked(checking, "reading") for piece in self._read(window)]
        self.fitting = [piece for window in self.tracked(fitting, "reading") for piece in self._read(window)]

    def tracked(self, items: list[Any], purpose: str) -> Iterator[Any]:
        done = 0
        self._step.detail = lambda: f"{purpose}, {done} of {len(items)}"
        for item in items:
            yield item
            done += 1
        self._step.detail = lambda: "fitting"

    @torch.no_grad()
    def _read(self, window: Array) -> Iterator[Piece]:
        head, seen, window = self.model.get_output_embeddings(), [], np.concatenate([self._start, window])

        def keep(_head: Any, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
            seen.append(inputs[0])
            return inputs[0][:, -1:]

        with head.register_forward_pre_hook(keep):
            logits = self.model(
                torch.from_numpy(window[None, :-1]).long().to(self.model.device), use_cache=False
            ).logits
        self.vocab_size: int = logits.shape[-1]
        self._is_plain = self._is_plain and torch.equal(logits.float(), head(seen[0][:, -1:]).float())
        for ends in np.array_split(np.arange(len(window) - 1), -(-(len(window) - 1) // _PIECE_TOKENS)):
            yield Piece(window, ends, seen[0][0, ends[0] : ends[-1] + 1])

    @torch.no_grad()
    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        head = self.model.get_output_embeddings()
        if self._is_plain:
            logits: torch.Tensor = head(hidden)
        else:
            with head.register_forward_pre_hook(lambda *_: hidden[None]):
                logits = self.model(torch.zeros(1, 1).long().to(self.model.device), use_cache=False).logits[0]
        return logits.float()

    def output_embeddings(self) -> torch.Tensor:
        """Measures what each hidden unit adds to each logit, so any scale or quantization of the head is included."""
        like = self.fitting[0].hidden
        units = torch.eye(like.shape[1], dtype=like.dtype, device=like.device)
        at_zero = self.logits(torch.zeros_like(units[:1]))
        return torch.cat([(self.logits(some) - at_zero).T for some in units.split(_PIECE_TOKENS)], dim=1)


def held_out_windows(reader: PhraseReader, width: int, max_tokens: int) -> tuple[list[Array], list[Array]]:
    """Those to fit on, and those to check on."""
    passages = [passage for passage in reader.held_out() if len(passage) > 1]
    if len(passages) == 1:
        passages = [half for half in np.array_split(passages[0], 2) if len(half) > 1]
    if len(passages) < 2:
        raise Error(f"{reader.path} has no held-out text to calibrate on. {HOW_TO_HOLD_OUT}")
    checking = _windows(passages[::_CHECKING_SHARE], width, min(_MOST_CHECKING_TOKENS, max_tokens // 4))
    others = [passage for number, passage in enumerate(passages) if number % _CHECKING_SHARE]
    return _windows(others, width, max_tokens - sum(map(len, checking))), checking


def _windows(passages: list[Array], width: int, budget: int) -> list[Array]:
    """Every passage's first window, then every second one, and so on, so that no long document dominates."""
    starts = range(0, max(map(len, passages), default=0), width)
    windows = [passage[start : start + width] for start in starts for passage in passages if len(passage) > start + 1]
    return windows[: 1 + int(np.cumsum([len(window) for window in windows]).searchsorted(budget))]
