"""Which of a continuation's tokens the memory changed, and the phrases that spoke for them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

import gramtable
from gramtable.output.wording import columns
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable_pipeline.tokens.spelling import token_text
from gramtable_schemas.arrays import Array

_LIKELIER = 2  # a sampled token counts as changed if the memory made it so many times as likely


@torch.no_grad()
def explain(
    model: Any, table: gramtable.Table, memory: Callable[[], AbstractContextManager[Any]], tokens: list[int], new: int
) -> list[dict[str, Any]]:
    """Finds which of the last `new` tokens the memory changed, by asking the bare model what it would do at each."""
    reader = table.reader
    tokenizer, first = plain_tokenizer(reader.tokenizer_json()), len(tokens) - new

    def probabilities() -> torch.Tensor:
        logits: torch.Tensor = model(torch.tensor([tokens[:-1]], device=model.device)).logits
        return logits[0, first - 1 :].float().softmax(1).cpu()

    bare, changes = probabilities(), []
    with memory():
        helped = probabilities()
    matches = reader.index.matches(np.array(tokens), np.arange(first - 1, len(tokens) - 1))
    for place, token in enumerate(tokens[first:]):
        before, after, instead = float(bare[place, token]), float(helped[place, token]), int(bare[place].argmax())
        if instead != token and (helped[place].argmax() == token or after >= _LIKELIER * before):
            changes.append(
                {
                    "position": place,
                    "token": token_text(tokenizer, token),
                    "instead_of": token_text(tokenizer, instead),
                    "bare_probability": before,
                    "memory_probability": after,
                    "phrases": _phrases_before(reader, matches[place], token),
                }
            )
    return changes


def _phrases_before(reader: PhraseReader, matches: Array, token: int) -> list[dict[str, Any]]:
    """Lists the matches that the token has followed in the corpus, the longest first."""
    phrases = []
    for phrase_id in matches[matches >= 0][::-1].tolist():
        found = reader.continuations(np.array([phrase_id]))
        if times := int(found.counts[found.tokens == token].sum()):
            phrases.append(
                {"id": phrase_id, "text": reader.phrase(phrase_id).text, "times": times, "of": int(found.totals[0])}
            )
    return phrases


def render_changes(changes: list[dict[str, Any]], new: int) -> str:
    def reason(phrases: list[dict[str, Any]]) -> str:
        if not phrases:
            return "no phrase: a passage, its frequency in the corpus, or a vector"
        return "{text!r}, {times:,} of {of:,} times".format(**phrases[0])

    rows = [
        (
            str(change["position"] + 1),
            repr(change["token"]),
            repr(change["instead_of"]),
            f"{change['bare_probability']:.1%} to {change['memory_probability']:.1%}",
            reason(change["phrases"]),
        )
        for change in changes
    ]
    heading = ("at", "token", "instead of", "probability", "in the corpus it follows")
    return f"The memory changed {len(changes)} of {new} tokens." + (f"\n{columns([heading, *rows])}" if rows else "")
