"""Entities by a token-classification model, which each process loads once."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from gramtable.pretrained.loading import load_pretrained
from gramtable_pipeline.sources.document import GAP
from gramtable_schemas.errors import Error

_PASSAGE_CHARACTERS = 600
# As many whole sentences of a line as fit, or else as many whole words.
_PASSAGE = re.compile(
    rf"[^\s{GAP}](?:[^\n{GAP}]{{0,{_PASSAGE_CHARACTERS}}}(?![^\n{GAP}])"
    rf"|[^\n{GAP}]{{0,{_PASSAGE_CHARACTERS}}}\w{{3}}[.!?](?= )|[^\n{GAP}]{{0,{_PASSAGE_CHARACTERS}}}(?!\w)"
    rf"|[^\n{GAP}]{{0,{_PASSAGE_CHARACTERS}}})"
)
_BATCH = 16
_LEAST_SCORE, _SURE_SCORE = 0.6, 0.9


def check_tagger(name: str) -> None:
    """Refuses a wrong name before the stages that come first have been paid for."""
    from transformers import AutoConfig

    config = load_pretrained(AutoConfig.from_pretrained, name, "entity model")
    if not any(kind.endswith("ForTokenClassification") for kind in config.architectures or ()):
        raise Error(f"mine.entity_model='{name}' is not a token-classification model, as dslim/bert-base-NER is.")


def sampled_passages(texts: Iterable[str], share: float) -> list[str]:
    """Samples passages by their hashes, so the sample is spread over the corpus and does not depend on partitioning."""
    passages = (passage for text in texts for passage in _PASSAGE.findall(text))
    return [passage for passage in passages if xxhash.xxh3_64_intdigest(passage.encode()) < share * 2**64]


@functools.lru_cache(maxsize=1)
def _load(name: str, device: str) -> Any:
    from transformers import pipeline

    def load(model: str) -> Any:
        return pipeline("token-classification", model, aggregation_strategy="first", device=device)

    return load_pretrained(load, name, "entity model")


def tag(name: str, passages: list[str], device: str) -> Iterator[tuple[int, int, int]]:
    """Yields each entity's passage, start and stop."""
    by_length = sorted(range(len(passages)), key=lambda number: len(passages[number]))  # for less padding
    results = _load(name, device)([passages[number] for number in by_length], batch_size=_BATCH) if passages else []
    for number, entities in zip(by_length, results, strict=True):
        for start, stop, score in _joined(passages[number], entities):
            if score >= _LEAST_SCORE:
                yield number, start, stop


def _joined(passage: str, entities: list[dict[str, Any]]) -> list[tuple[int, int, float]]:
    """Joins the pieces of names.

    A model breaks a name at a hyphen or a stop, and between words where it is unsure of the name's type.
    """
    spans: list[tuple[int, int, float]] = []
    for entity in entities:
        start, stop, score = entity["start"], entity["end"], float(entity["score"])
        if spans:
            first, last, earlier = spans[-1]
            between, is_unsure = passage[last:start], min(earlier, score) < _SURE_SCORE
            if between in ("", "-", ".") or (between == " " and is_unsure):
                spans[-1] = first, stop, max(earlier, score)
                continue
        spans.append((start, stop, score))
    return spans
