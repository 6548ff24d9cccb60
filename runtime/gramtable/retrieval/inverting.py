"""Turns passages into sorted runs of postings, and merges such runs. Builds and the migration share it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, pairwise

import numpy as np

from gramtable_schemas.arrays import Array, offsets_of, ranges
from gramtable_schemas.passages import PassageRecord
from gramtable_schemas.postings import FREQUENCY, LENGTH_KEY, POSTING, TERM, Postings, bucket_of
from gramtable_schemas.words import Analyzer

_KNOWN_CHUNKS = 1 << 20


class Inverter:
    """Analyses each distinct chunk of text between two spaces only once."""

    def __init__(self, analyzer: Analyzer, spellings: Sequence[bytes]) -> None:
        self._analyzer, self._spellings, self._known = analyzer, spellings, dict[str, tuple[int, ...]]()

    def run_of(self, records: Sequence[PassageRecord], numbers: Array) -> Postings:
        """Besides its words, a passage is listed under its own key, and under `LENGTH_KEY`."""
        places, found = defaultdict[str, int](count().__next__), list[int]()
        ends = np.zeros(len(records) + 1, np.int64)
        for row, record in enumerate(records, 1):
            found += map(places.__getitem__, record.searched(self._spellings).split())
            ends[row] = len(found)
        chunk_keys, chunks = self._keys_of(list(places)), np.array(found, np.int64)
        sizes = np.fromiter(map(len, chunk_keys), np.int64, len(chunk_keys))
        all_keys = chain([LENGTH_KEY], (record.key for record in records), *chunk_keys)
        keys, terms = np.unique(np.fromiter(all_keys, np.uint64), return_inverse=True)
        own, worded = terms[1 : 1 + len(records)], terms[1 + len(records) :]
        lengths = np.diff(offsets_of(sizes[chunks])[ends])
        occurrences = worded[ranges(offsets_of(sizes)[chunks], sizes[chunks])] << 32 | numbers.repeat(lengths)
        pairs, frequencies = np.unique(np.concatenate([numbers, own << 32 | numbers, occurrences]), return_counts=True)
        frequencies[: len(numbers)] = lengths[numbers.argsort()]
        postings = np.empty(len(pairs), POSTING)
        postings["passage"], postings["frequency"] = pairs, frequencies.clip(max=np.iinfo(FREQUENCY).max)
        return Postings(_terms(keys, np.bincount(pairs >> 32)), postings)

    def _keys_of(self, chunks: list[str]) -> list[tuple[int, ...]]:
        if len(known := self._known) > _KNOWN_CHUNKS:
            known.clear()
        known |= {chunk: self._analyzer.uncached_keys(chunk) for chunk in chunks if chunk not in known}
        return list(map(known.__getitem__, chunks))


def split(run: Postings, buckets: int, groups: int) -> list[Postings]:
    """Cuts a run into one for each of so many even ranges of buckets."""
    edges = (np.arange(groups + 1) * buckets // groups).astype(np.uint64)
    bounds, starts = bucket_of(run.terms["key"], buckets).searchsorted(edges), offsets_of(run.terms["count"])
    return [Postings(run.terms[a:b], run.postings[starts[a] : starts[b]]) for a, b in pairwise(bounds)]


def merge(runs: Sequence[Postings]) -> Postings:
    terms = np.concatenate([run.terms for run in runs])
    postings = np.concatenate([run.postings.view(f"V{POSTING.itemsize}") for run in runs])  # NumPy copies fields slowly
    keys, places = np.unique(terms["key"], return_inverse=True)
    order = ((places << 32).repeat(terms["count"]) | postings.view(POSTING)["passage"]).argsort(kind="stable")
    return Postings(_terms(keys, np.bincount(places, terms["count"])), postings[order].view(POSTING))


def renumber(run: Postings, removed: Array, added: Array) -> Postings:
    """Drops the `removed` numbers, and makes room for the `added` ones, which are of the new numbering. Both ascend."""
    is_kept = ~np.isin(run.postings["passage"], removed)
    postings = run.postings.view(f"V{POSTING.itemsize}")[is_kept].view(POSTING)
    ranks = postings["passage"] - removed.searchsorted(postings["passage"])
    postings["passage"] = ranks + (added - np.arange(len(added))).searchsorted(ranks, "right")
    counts = np.diff(offsets_of(is_kept)[offsets_of(run.terms["count"])])
    return Postings(_terms(run.terms["key"], counts)[counts > 0], postings)


def _terms(keys: Array, counts: Array) -> Array:
    terms = np.empty(len(keys), TERM)
    terms["key"], terms["count"] = keys, counts
    return terms
