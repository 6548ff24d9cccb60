"""The phrases that a text matches, where they are served from, and what tends to follow them."""

from functools import partial
from typing import Any

import numpy as np

import gramtable
from gramtable.output.wording import columns, printable
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable.storage.budget import plan_rows
from gramtable.storage.policy import Policy
from gramtable.storage.reader import Resources
from gramtable_pipeline.tokens.spelling import token_text

_SHOWN_CONTINUATIONS = 4


def look_up(table: gramtable.Table, text: str, budgets: Resources) -> tuple[list[dict[str, Any]], str]:
    """Returns an entry for each token, and the same as text.

    A tier is the highest that these budgets pin a phrase in.
    """
    reader = table.reader
    tokenizer, vectors = plain_tokenizer(reader.tokenizer_json()), reader.vector_store
    in_dram = Policy(*reader.plan(budgets.dram_bytes))
    on_gpu = Policy(*plan_rows(budgets.gpu_bytes, vectors, len(vectors))) if vectors else Policy(0)

    spell = partial(token_text, tokenizer)

    def described(phrase_id: int) -> dict[str, Any]:
        ids = np.array([phrase_id])
        tier = "dram" if reader.continuation_store.locate(ids).blocks[0] in in_dram else "ssd"
        tier = "gpu" if int(reader.slot_map.slots(ids)[0]) in on_gpu else tier
        following = [(spell(int(token)), int(n)) for token, n in zip(*table.continuations(phrase_id), strict=True)]
        return {
            "id": phrase_id,
            "rank": phrase_id + 1,
            **vars(table.phrase(phrase_id)),
            "tier": tier,
            "next": following,
        }

    encoding = tokenizer.encode(text, add_special_tokens=False)
    phrases = [described(phrase_id) if phrase_id >= 0 else None for phrase_id in table.match(encoding.ids).tolist()]
    found = [
        {"token": spell(token), "token_id": token, "phrase": phrase}
        for token, phrase in zip(encoding.ids, phrases, strict=True)
    ]
    rows: list[tuple[str, ...]] = [("token", "longest phrase", "kind", "rank", "count", "tier", "likely next")]
    rows += [(repr(spell(token)), *_cells(phrase)) for token, phrase in zip(encoding.ids, phrases, strict=True)]
    return found, f"{_marked(text, encoding.offsets, phrases)}\n\n{columns(rows)}"


def _cells(phrase: dict[str, Any] | None) -> tuple[str, ...]:
    if phrase is None:
        return "-", "", "", "", "", ""
    likeliest = ", ".join(f"{text!r} {n:,}" for text, n in phrase["next"][:_SHOWN_CONTINUATIONS])
    return (
        repr(phrase["text"]),
        phrase["kind"],
        f"{phrase['rank']:,}",
        f"{phrase['count']:,}",
        phrase["tier"],
        likeliest,
    )


def _marked(text: str, offsets: list[tuple[int, int]], phrases: list[dict[str, Any] | None]) -> str:
    """Brackets around matches that don't overlap, taken from the end. Tokens may share a character."""
    pieces, stop, end = [], len(phrases), len(text)
    while stop:
        phrase = phrases[stop - 1]
        first = stop - (len(phrase["tokens"]) if phrase else 1)
        start = offsets[first - 1][1] if first else 0
        own = text[start:end]
        word = own.lstrip(" ")
        pieces.append(own.removesuffix(word) + f"[{word}]" if phrase and word else own)
        stop, end = first, start
    return printable("".join(reversed(pieces)))
