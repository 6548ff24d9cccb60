"""Reads a table's passages."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np

from gramtable.retrieval.postings import WordIndex
from gramtable.storage.generation import Generation
from gramtable.storage.stores import RecordStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.passages import PassageRecord, decode_passage, decode_scorer, decode_spellings, spell
from gramtable_schemas.words import Analyzer


@dataclass(frozen=True)
class Passage:
    """A part of one document. `source` is its file, `document` its ID, and `section` the headings above it."""

    text: str
    tokens: tuple[int, ...]
    score: float
    source: str
    document: str
    title: str
    id: str = ""
    section: tuple[str, ...] = ()
    page: int | None = None
    url: str | None = None


def reference(passage: Mapping[str, Any]) -> str:
    """Names a passage's source, and its document's ID, title, headings, page and URL where they add something."""
    source, headings = passage["source"], dict.fromkeys(filter(None, (passage["title"], *passage["section"])))
    path = "" if source.endswith(path := " > ".join(headings)) else f'"{path}"'
    page = "" if passage["page"] is None else f"page {passage['page']}"
    return ", ".join(dict.fromkeys(filter(None, (source, passage["document"], path, page, passage["url"]))))


def link_to(passage: Passage) -> str:
    """Returns a passage's URL, or else its source as a relative one. As a link, it can run no script."""
    is_web = bool(passage.url and passage.url.lower().startswith(("http://", "https://")))
    link = quote(passage.url, safe="/:?&=#%+,;@~") if passage.url and is_web else quote(passage.source)
    return link if passage.page is None or "#" in link else f"{link}#page={passage.page}"


class PassageReader:
    """Passages are numbered in the order of their sources."""

    def __init__(self, generation: Generation, tiers: Tiers) -> None:
        manifest = generation.manifest
        assert manifest.retrieval
        assert manifest.tokenizer
        self.generation, self.tiers, self.retrieval = generation, tiers, manifest.retrieval
        self._store = RecordStore(manifest.stores["passages"], tiers.disk)
        self._vocab_size = manifest.tokenizer.vocab_size
        self.count, self.analyzer = len(self._store), Analyzer(self.retrieval.languages, self.retrieval.stop_words)
        self.index = WordIndex(RecordStore(manifest.stores["postings"], tiers.disk), tiers, self.count)

    @cached_property
    def spellings(self) -> list[bytes]:
        return decode_spellings(self.generation.read(self.generation.manifest.files["spellings"]))

    def scorer(self) -> dict[str, Array] | None:
        """Reads the network that scores answers. A corpus with no sentences has none."""
        file = self.generation.manifest.files.get("recall")
        return decode_scorer(self.generation.read(file)) if file else None

    def records(self, numbers: Array) -> list[PassageRecord]:
        return [decode_passage(record, self._vocab_size) for record in self._store.read(numbers, self.tiers).to_bytes()]

    def number_of(self, passage_id: str) -> int | None:
        if not re.fullmatch("[0-9a-f]{16}", passage_id):
            return None
        numbers = self.index.postings(self.index.terms([key := int(passage_id, 16)])[0], range(self.count))[0][:1]
        return next((int(numbers[0]) for own in self.records(numbers) if own.key == key), None)

    def under(self, prefix: str | None) -> range:
        """Finds the passages whose source starts with a prefix."""
        numbers = range(self.count)
        if not prefix:
            return numbers

        def start_of_source(number: int) -> str:
            return self.records(np.array([number]))[0].origin.source[: len(prefix)]

        first = bisect_left(numbers, prefix, key=start_of_source)
        return numbers[first : bisect_right(numbers, prefix, first, key=start_of_source)]

    def passage(self, record: PassageRecord, score: float) -> Passage:
        return passage_of(record, self.spellings, score)


def passage_of(record: PassageRecord, spellings: Sequence[bytes], score: float = 0) -> Passage:
    text, tokens = spell(record.tokens, spellings).strip(), record.tokens[record.tokens != BOUNDARY]
    source, document, title, section, page, url, *_ = record.origin
    where = source, document, title, f"{record.key:016x}", tuple(section), page, url
    return Passage(text, tuple(tokens.tolist()), score, *where)
