"""Reads a table's passages and postings."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gramtable.storage.disk import Disk
from gramtable.storage.generation import Generation
from gramtable.storage.stores import RecordStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.passages import PassageRecord, decode_passage, decode_scorer, decode_spellings, spell
from gramtable_schemas.postings import FINGERPRINT_BITS, addresses_of, entry_in

_REMEMBERED_KEYS = 4096


@dataclass(frozen=True)
class Passage:
    """Some sentences of one document. `source` is its file, and `document` its ID."""

    text: str
    tokens: tuple[int, ...]
    score: float
    source: str
    document: str
    title: str


class PassageReader:
    """Remembers the entries of the latest keys, because each step asks for most of those of the step before."""

    def __init__(self, generation: Generation, disk: Disk, vocab_size: int) -> None:
        stores, self._generation, self._vocab_size = generation.manifest.stores, generation, vocab_size
        self.passage_store, self.posting_store = (RecordStore(stores[name], disk) for name in ("passages", "postings"))
        self.count, self._buckets = (
            int(store.record_offsets[-1]) for store in (self.passage_store, self.posting_store)
        )
        self._entries: dict[int, bytes] = {}
        self.tiers: Tiers  # set by the table's reader, once it has shared out its budget

    @cached_property
    def spellings(self) -> list[bytes]:
        return decode_spellings(self._generation.read(self._generation.manifest.files["spellings"]))

    def scorer(self) -> dict[str, Array] | None:
        """Reads the network that scores answers. A corpus with no sentences has none."""
        file = self._generation.manifest.files.get("recall")
        return decode_scorer(self._generation.read(file)) if file else None

    def entry_blocks(self, keys: Sequence[int]) -> list[int]:
        """Lists the blocks that `entries` would read."""
        unknown = [key for key in keys if key not in self._entries]
        return self.posting_store.locate(self._addresses(unknown) >> FINGERPRINT_BITS).blocks if unknown else []

    def remembered(self, keys: Sequence[int]) -> list[bytes]:
        """Returns the entries of those keys that need no read."""
        return list(filter(None, map(self._entries.get, keys)))

    def entries(self, keys: Sequence[int]) -> list[bytes]:
        """Reads the keys' postings, still encoded."""
        known = self._entries
        if unknown := list({key for key in keys if key not in known}):
            addresses = self._addresses(unknown)
            records = _as_bytes(self.posting_store.read(addresses >> FINGERPRINT_BITS, self.tiers))
            known.update(zip(unknown, map(entry_in, records, addresses.tolist()), strict=True))
            if len(known) > _REMEMBERED_KEYS:
                self._entries = {key: known[key] for key in keys[-_REMEMBERED_KEYS // 2 :]}
        return [known[key] for key in keys]

    def _addresses(self, keys: list[int]) -> Array:
        return addresses_of(np.array(keys, np.uint64), self._buckets)

    def records(self, ids: Array) -> list[PassageRecord]:
        records = _as_bytes(self.passage_store.read(ids, self.tiers))
        return [decode_passage(record, self._vocab_size) for record in records]

    def passage(self, record: PassageRecord, score: float) -> Passage:
        text, tokens = spell(record.tokens, self.spellings).strip(), record.tokens[record.tokens != BOUNDARY]
        return Passage(text, tuple(tokens.tolist()), score, *json.loads(record.origin))


def _as_bytes(records: Ragged) -> list[bytes]:
    data, ends = records.values.tobytes(), records.offsets.tolist()
    return [data[start:stop] for start, stop in pairwise(ends)]
