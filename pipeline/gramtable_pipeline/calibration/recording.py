"""A model's last hidden states on calibration text. The layers run once, and every fit then needs only the head."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.decoding.contexts import contexts_at
from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.models import context_length
from gramtable.pretrained.tokenizer import plain_tokenizer, start_tokens
from gramtable_pipeline.calibration.text import held_out_text, own_text
from gramtable_pipeline.calibration.windows import Window, split_windows
from gramtable_pipeline.sources.document import Document
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

STEPS = (
    *("reading the text", "sampling from the model", "fitting the bias", "checking the bias"),
    *("scoring candidates", "fitting the scorer", "measuring the gain"),
)
_WINDOW_TOKENS, _PROBED_TOKENS = 256, 8
_PIECE_TOKENS = 128  # larger logits would be mapped afresh for each piece, and their page faults double the time


class Piece(NamedTuple):
    """Some of the positions of a window that come before a new token."""

    document: int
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
    def __init__(
        self,
        model: Any,
        reader: PhraseReader,
        max_tokens: int,
        activity: progress.Activity,
        documents: Iterable[Document] | None = None,
    ) -> None:
        """Reads the user's `documents`, or else the table's held-out text."""
        self.model, self.reader, self._activity = model, reader, activity
        self._start = np.array(start_tokens(plain_tokenizer(reader.tokenizer_json())), np.int32)
        width = context_length(model, _WINDOW_TOKENS) - len(self._start)
        text = held_out_text(reader, max_tokens) if documents is None else own_text(reader, documents, max_tokens)
        fitting, checking = split_windows(text, width, max_tokens)
        self.tokens = sum(len(window.tokens) for window in fitting + checking)
        new, whole = sum(each.is_new.sum() for each in text), sum((each.tokens != BOUNDARY).sum() for each in text)
        self.repeated_share = float(1 - new / whole)
        hidden, logits = self._run(np.concatenate([self._start, checking[0].tokens])[: 1 + _PROBED_TOKENS])
        self.vocab_size = int(logits.shape[-1])
        self._is_plain = True  # or the model scales or caps what its head gives
        self._is_plain = torch.equal(logits, self.logits(hidden[-1:]))
        pieces = [list(self._read(window)) for window in self.tracked(checking + fitting, "reading the text")]
        self.checking, self.fitting = list(chain(*pieces[: len(checking)])), list(chain(*pieces[len(checking) :]))

    def tracked(self, items: list[Any], step: str) -> Iterator[Any]:
        """Shows one of `STEPS` as the items are taken."""
        done = 0
        self.begin(step)
        self._activity.detail = lambda: f"{done} of {len(items)}"
        for item in items:
            yield item
            done += 1

    def begin(self, step: str) -> None:
        self._activity.steps, self._activity.detail = STEPS, str
        self._activity.begin(step)

    def _read(self, window: Window) -> Iterator[Piece]:
        tokens = np.concatenate([self._start, window.tokens])
        hidden = self._run(tokens)[0]
        scored = np.flatnonzero(np.append(np.zeros(len(self._start), bool), window.is_new)[1:])
        for ends in np.array_split(scored, -(-len(scored) // _PIECE_TOKENS)):
            yield Piece(window.document, tokens, ends, hidden[torch.from_numpy(ends)])

    @torch.no_grad()
    def _run(self, tokens: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the last hidden state before each token but the first, and the logits for the last alone."""
        seen = []

        def keep(_head: Any, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
            seen.append(inputs[0])
            return inputs[0][:, -1:]

        with self.model.get_output_embeddings().register_forward_pre_hook(keep):
            output = self.model(torch.from_numpy(tokens[None, :-1]).long().to(self.model.device), use_cache=False)
        return seen[0][0], output.logits[0].float()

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
        return torch.cat([(self.logits(some) - at_zero).T for some in units.split(_PIECE_TOKENS)], dim=1).to(like)
