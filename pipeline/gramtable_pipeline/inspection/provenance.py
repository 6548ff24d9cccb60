"""Which parts of a continuation were recalled, from which documents, and whether the memory backed off."""

from collections.abc import Collection
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

import gramtable
from gramtable.decoding.contexts import contexts_at
from gramtable.decoding.recall.method import Recall
from gramtable.engines.transformers.attach import calibrated_for
from gramtable.engines.transformers.identity import calibration_for
from gramtable.methods import Access, chosen_methods
from gramtable.output.wording import printable
from gramtable.retrieval.passages import reference
from gramtable_schemas.passages import spell

BACKED_OFF = "The memory backed off: this text is unlike the table's corpus."
_CITED = ("source", "document", "title", "section", "page", "url")
_LEAST_ODDS = 0.5  # below them, a token that a passage offers is there by chance
_LEAST_TRUST = 0.1  # on average


def trace(
    model: Any, table: gramtable.Table, methods: Collection[str] | None, tokens: list[int], new: int
) -> tuple[list[dict[str, Any]], bool]:
    """Returns the recalled runs among the last `new` tokens, and whether the memory backed off from them all."""
    reader, first = table.reader, len(tokens) - new
    methods = chosen_methods(methods or None, Access.HIDDEN_STATES, bool(reader.passages))
    calibrated = calibrated_for(model, reader, calibration_for(model, reader.generation.calibrations()), methods)
    step = calibrated.begin(contexts_at(np.array(tokens), np.arange(first - 1, len(tokens) - 1)), prefetch=False)
    offers = next((method.offers(step) for method in calibrated.methods if isinstance(method, Recall)), {})
    offers = {place: offer for place, offer in offers.items() if offer.odds >= _LEAST_ODDS}
    copied = [offers[place].excerpts.get(tokens[first + place]) if place in offers else None for place in range(new)]
    owners = [excerpt and excerpt.passage for excerpt in copied]
    recalled = []
    for number, run in groupby(range(new), owners.__getitem__):
        if number is not None:
            passages, places = reader.require_passages(), np.array(list(run))
            own = [token for token in np.array(tokens)[first + places] if token < reader.tokenizer.vocab_size]
            passage = asdict(passages.passage(passages.records(np.array([number]))[0], 0))
            cited = {key: passage[key] for key in _CITED} | {"passage": passage["text"]}
            if text := spell(np.array(own, int), passages.spellings).strip():
                recalled.append({"position": int(places[0]), "text": text, **cited})
    return recalled, not recalled and bool(step.trust.mean() < _LEAST_TRUST)


def render_recalled(recalled: list[dict[str, Any]]) -> str:
    return "\n".join(f"Recalled {span['text']!r} from {printable(reference(span))}" for span in recalled)
