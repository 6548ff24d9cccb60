"""Scores variants of a model on held-out text, and compares them in pairs."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

import gramtable
from gramtable.output import progress
from gramtable.pretrained.models import context_length
from gramtable.pretrained.tokenizer import plain_tokenizer, start_tokens
from gramtable_pipeline.calibration.intervals import ENOUGH_DOCUMENTS, interval, resampled_means
from gramtable_pipeline.evaluation.names import completions
from gramtable_pipeline.evaluation.overlap import overlap
from gramtable_pipeline.evaluation.variants import CONTROL_OF, Variants
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.tokens.vocabulary import encode_texts
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import passages

_WINDOW_TOKENS = 1024


class Scores(NamedTuple):
    """Sums for each unit of the bootstrap."""

    loss: Array
    right: Array
    completed: Array


def tokenized(table: gramtable.Table, documents: Iterable[Document], tokens: int | None) -> Iterator[list[Array]]:
    """Yields each document's passages. With `tokens`, only that many from the start of those that have as many."""
    tokenizer = plain_tokenizer(table.reader.tokenizer_json())
    for document in documents:
        pieces = passages(encode_texts(tokenizer, [document.text]).values)
        if tokens:
            pieces = [piece[:tokens] for piece in pieces if len(piece) >= tokens][:1]
        if any(len(piece) > 1 for piece in pieces):
            yield pieces


class Text:
    """The text of an evaluation.

    A long passage is read in windows. Each begins with the tokenizer's start token, or else with the last token of the
    one before.
    """

    def __init__(
        self, model: Any, table: gramtable.Table, documents: Iterable[Document], limit: int | None, tokens: int | None
    ) -> None:
        if tokens == 1:
            raise Error("--tokens must be 2 or more: the first token is given, and the others are predicted.")
        chosen = list(islice(tokenized(table, documents, tokens), limit))
        if not chosen:
            raise Error(
                f"No document has {tokens or 2} tokens or more. Give longer text{', or lower --tokens' * bool(tokens)}."
            )
        reader = table.reader
        tokenizer = plain_tokenizer(reader.tokenizer_json())
        opening = np.array(start_tokens(tokenizer), np.int32)
        width, shared = context_length(model, _WINDOW_TOKENS) - len(opening), int(not len(opening))
        cut = [
            (number, np.concatenate([opening, piece[start : start + width]]))
            for number, document in enumerate(chosen)
            for piece in document
            for start in range(0, len(piece) - shared, width - shared)
        ]
        self.documents, self.windows = len(chosen), [window for _, window in cut]
        self._units = [number for number, _ in cut] if len(chosen) >= ENOUGH_DOCUMENTS else list(range(len(cut)))
        self._names = [list(completions(reader, tokenizer, window)) for window in self.windows]
        self.tokens = np.bincount(self._units, [len(window) - 1 for window in self.windows])
        self.names = np.bincount(self._units, list(map(len, self._names)))

    @torch.inference_mode()
    def score(self, model: Any, label: str) -> Scores:
        """Measures a model on every window.

        A name is completed if each of its tokens is the likeliest, which is what greedy decoding would need.
        """
        sums: list[tuple[float, int, int]] = []
        with progress.timed(label, lambda: f"{len(sums)} of {len(self.windows)} windows") as activity:
            for window, names in zip(self.windows, self._names, strict=True):
                ids = torch.from_numpy(window).long().to(model.device)
                logits = model(ids[None, :-1], use_cache=False).logits[0].float()
                is_right = np.append(False, (logits.argmax(-1) == ids[1:]).cpu().numpy())
                loss = float(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum"))
                sums.append((loss, is_right.sum(), sum(all(is_right[name]) for name in names)))
            scores = Scores(*(np.bincount(self._units, column) for column in zip(*sums, strict=True)))
            activity.result = f"perplexity {math.exp(scores.loss.sum() / self.tokens.sum()):.2f}"
        return scores

    def score_all(self, model: Any, variants: Variants) -> dict[str, Scores]:
        scores = {}
        for name, variant in variants.items():
            with variant():
                scores[name] = self.score(model, name)
        return scores

    def compare(self, bare: Scores, memory: Scores) -> dict[str, Any]:
        """Compares two variants' scores, with intervals.

        Perplexity changes by a share of itself, and the others by a difference.
        """
        loss = paired(bare.loss, memory.loss, self.tokens)
        perplexity = {side: math.exp(loss[side]) for side in ("bare", "memory")} | {
            "change": math.expm1(loss["change"]),
            "interval": loss["interval"] and list(map(math.expm1, loss["interval"])),
        }
        return {
            "perplexity": perplexity,
            "accuracy": paired(bare.right, memory.right, self.tokens),
            "completion": paired(bare.completed, memory.completed, self.names) if self.names.any() else None,
        }


def paired(bare: Array, memory: Array, counts: Array) -> dict[str, Any]:
    before, after, used = bare.sum() / counts.sum(), memory.sum() / counts.sum(), counts > 0
    bounds = interval(resampled_means((memory - bare)[used], counts[used])) if used.sum() > 1 else None
    return {"bare": before, "memory": after, "change": after - before, "interval": bounds}


def evaluate_text(model: Any, table: gramtable.Table, text: Text, variants: Variants) -> dict[str, Any]:
    """Scores each variant of a model, and compares them. `variants` start with "bare" and "memory"."""
    scores = text.score_all(model, variants)
    bare, memory = scores.pop("bare"), scores.pop("memory")
    return {
        "documents": text.documents,
        "tokens": int(text.tokens.sum()),
        "names": int(text.names.sum()),
        **text.compare(bare, memory),
        "ablations": {name: text.compare(bare, ablated) for name, ablated in scores.items()},
        "beyond_controls": {
            half: text.compare(scores[control], scores[half]) for half, control in CONTROL_OF.items() if half in scores
        },
        "overlap": overlap(table.reader, text.windows),
    }
