"""The parts of a phrase table, read in batches. Callers pass valid IDs; `Table` checks those of users."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gramtable.phrases.index import PhraseIndex
from gramtable.retrieval.migration import migrate, needs_migration
from gramtable.retrieval.passages import PassageReader
from gramtable.retrieval.search import Searcher
from gramtable.storage.budget import Allotment, Ranked, plan_blocks
from gramtable.storage.disk import Disk
from gramtable.storage.reader import Resources, TableReader
from gramtable.storage.stores import RecordStore, RowStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.continuations import Continuations, decode_continuations
from gramtable_schemas.errors import Error, damaged
from gramtable_schemas.held_out import HeldOutDocument, decode_documents, decode_held_out
from gramtable_schemas.manifest import Manifest
from gramtable_schemas.phrases import FRAME_PHRASES, Phrase, PhraseColumns, decode_frame
from gramtable_schemas.rows import decode_vectors

_PHRASES_AT_ONCE = 32 * FRAME_PHRASES
_UNRANKED = ("phrases", "passages", "postings", "passage_vectors", "states")
_QUICKLY_MIGRATED = 10_000  # passages
_INDEX_SHARE = 4  # the index may take one part in this many of the DRAM budget


class PhraseReader(TableReader):
    kind = "phrases"

    def _migrated(self) -> Manifest:
        if needs_migration(manifest := self.generation.manifest):
            if manifest.counts["passages"]["passages"] > _QUICKLY_MIGRATED:
                remedy = f"To do that once and for all, run: gramtable upgrade {self.path}"
                warnings.warn(f"A table of format 1 is indexed again each time it is opened. {remedy}", stacklevel=4)
            with TemporaryDirectory(prefix="gramtable-") as scratch:
                self.generation.adopt(migrate(self.generation, Path(scratch)), Path(scratch))
        return self.generation.manifest

    def _open(self, disk: Disk, opened: ExitStack) -> Tiers:
        manifest = self.manifest
        if manifest.index is None or manifest.tokenizer is None:
            raise damaged(self.path, "its manifest describes no index")
        self.tokenizer, self.dim = manifest.tokenizer, manifest.rows.dim if manifest.rows else 0
        index_bytes = self.resources.dram_bytes // _INDEX_SHARE
        self.index = PhraseIndex(self.generation, manifest.index, manifest.tokenizer.vocab_size, index_bytes)
        opened.callback(self.index.close)
        stores, uncached = self.manifest.stores, Tiers(disk, 0)
        self._phrases = RecordStore(stores["phrases"], disk)
        self.continuation_store = RecordStore(stores["continuations"], disk)
        self.vector_store = RowStore(stores["vectors"], disk) if self.manifest.rows else None
        self.slot_map = self._slot_map(disk, len(self.vector_store or ()))
        self.index.hold(self._first_phrases(self.index.hot_keys, uncached))

        ranked: list[Ranked] = [(self.continuation_store.blocks, self.continuation_store.first_records)]
        if vectors := self.vector_store:
            slot_map = self.slot_map  # `self` would make a cycle, and closing would not free the cache
            ranked.append((vectors.blocks, lambda blocks: slot_map.ids(vectors.first_records(blocks))))
        self.ranked_stores = ranked
        slots, pinned = self.plan(self.resources.dram_bytes)
        tiers, self.is_pinned_whole = Tiers(disk, slots, pinned), pinned == [blocks for blocks, _ in ranked]
        # The continuations' blocks, and then any vectors'.
        self.pinned_stores = [tiers.pinned(blocks) for blocks in pinned if self.is_pinned_whole]
        self.passages = PassageReader(self.generation, tiers) if manifest.retrieval else None
        return tiers

    def _first_phrases(self, count: int, tiers: Tiers) -> Iterator[Ragged]:
        for first in range(0, count, _PHRASES_AT_ONCE):
            size = min(_PHRASES_AT_ONCE, count - first)
            frames = range(first // FRAME_PHRASES, -(-(first + size) // FRAME_PHRASES))
            yield Ragged.joined([self.frame(frame, tiers).tokens for frame in frames]).between(0, size)

    def plan(self, dram_bytes: int) -> Allotment:
        left = dram_bytes - self.index.bytes_within(dram_bytes // _INDEX_SHARE)
        stores = [self.manifest.stores[name].shards for name in _UNRANKED if name in self.manifest.stores]
        return plan_blocks(left, self.ranked_stores, sum(shard.blocks for shards in stores for shard in shards))

    def frame(self, number: int, tiers: Tiers | None = None) -> PhraseColumns:
        return decode_frame(self._phrases.read(np.array([number]), tiers or self.tiers).values.tobytes())

    def phrase(self, phrase_id: int) -> Phrase:
        frame, place = divmod(phrase_id, FRAME_PHRASES)
        return self.frame(frame).phrase(place)

    def continuations(self, ids: Array) -> Continuations:
        return decode_continuations(self.continuation_store.read(ids, self.tiers))

    def vectors(self, ids: Array) -> Array:
        return self.vectors_in(self.slot_map.slots(ids))

    def vectors_in(self, slots: Array) -> Array:
        vectors = np.zeros((len(slots), self.dim), np.float32)
        if self.vector_store and self.manifest.rows:
            rows = self.vector_store.read(slots[slots >= 0], self.tiers)
            vectors[slots >= 0] = decode_vectors(rows, self.manifest.rows)
        return vectors

    def prefetch(self, ids: Array) -> None:
        blocks = self.continuation_store.locate(ids[ids >= 0]).blocks
        if self.vector_store:
            slots = self.slot_map.slots(ids)
            blocks += self.vector_store.locate(slots[slots >= 0]).blocks
        self.tiers.prefetch(blocks)

    @property
    def index_bytes(self) -> int:
        return self.index.resident_bytes

    def require_passages(self) -> PassageReader:
        if not self.passages:
            raise Error(f"{self.path} has no passages. Build it again, with recall.enabled left at true.")
        return self.passages

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.require_passages(), self.resources.encoder, self.resources.reranker)

    def held_out(self) -> list[Array]:
        file = self.manifest.files.get("held_out")
        return decode_held_out(self.generation.read(file)) if file else []

    def held_out_documents(self) -> list[HeldOutDocument] | None:
        """Returns None for a table that has no list: it held none out, or an earlier release built it."""
        file = self.manifest.files.get("held_out_documents")
        return decode_documents(self.generation.read(file)) if file else None


def reopened(address: str, resources: Resources) -> PhraseReader:
    """Opens a table that was pickled."""
    try:
        return PhraseReader(address, resources)
    except Error as error:
        advice = f"A pickled table is only its path, so this process needs it at {address}."
        raise type(error)(f"{advice} {error}") from error
