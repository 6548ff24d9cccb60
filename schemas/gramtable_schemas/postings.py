"""Postings: for each term, the passages that hold it and how often. A record is a bucket of terms."""

import struct
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of

LENGTH_KEY = 0  # every passage has a posting for it, whose frequency is the number of its terms
SIZE_BYTES = 4
TERM = np.dtype([("key", "<u8"), ("count", "<u4")])
FREQUENCY = np.dtype("<u2")
POSTING = np.dtype([("passage", "<u4"), ("frequency", FREQUENCY)])

_TOKENS_PER_BUCKET = 512
_DENSE_ONE_IN = 8
_Keys = TypeVar("_Keys", int, Array)


class Postings(NamedTuple):
    """Terms by ascending key, and their postings end to end, by ascending passage."""

    terms: Array
    postings: Array

    def to_bytes(self) -> bytes:
        return len(self.terms).to_bytes(SIZE_BYTES, "little") + self.terms.tobytes() + self.postings.tobytes()

    @classmethod
    def from_bytes(cls, data: Array) -> "Postings":
        end = head_bytes(data)
        return cls(data[SIZE_BYTES:end].view(TERM), data[end:].view(POSTING))


def head_bytes(record: Array) -> int:
    """Measures a record's list of terms, by its first bytes."""
    return SIZE_BYTES + TERM.itemsize * int.from_bytes(record[:SIZE_BYTES].tobytes(), "little")


def buckets_for(tokens: int) -> int:
    return min(tokens // _TOKENS_PER_BUCKET + 1, (1 << 31) - 1)


def bucket_of(keys: _Keys, buckets: int) -> _Keys:
    return (keys >> 32) * buckets >> 32


def is_dense(count: int, passages: int) -> bool:
    """Tells whether a term is so common that it has a frequency for every passage, which is read without a search."""
    return count > passages // _DENSE_ONE_IN


def list_bytes(count: int, passages: int) -> int:
    return FREQUENCY.itemsize * passages if is_dense(count, passages) else POSTING.itemsize * count


def encode_buckets(inverted: Postings, buckets: int, passages: int) -> tuple[Array, Ragged]:
    """Returns the buckets that the terms fall in, and their records. The shortest lists follow the terms first."""
    owners, starts = bucket_of(inverted.terms["key"], buckets), offsets_of(inverted.terms["count"])
    order, (numbers, firsts) = np.lexsort((inverted.terms["count"], owners)), np.unique(owners, return_index=True)
    terms, data, size = inverted.terms[order], inverted.postings.view(np.uint8).data, POSTING.itemsize

    def encoded(start: int, stop: int) -> bytes | memoryview:
        if not is_dense(stop - start, passages):
            return data[size * start : size * stop]
        own, frequencies = inverted.postings[start:stop], np.zeros(passages, FREQUENCY)
        frequencies[own["passage"]] = own["frequency"]
        return frequencies.tobytes()

    begins, ends = starts[order].tolist(), starts[order + 1].tolist()
    records = [
        b"".join([Postings(terms[a:b], inverted.postings[:0]).to_bytes(), *map(encoded, begins[a:b], ends[a:b])])
        for a, b in pairwise([*firsts.tolist(), len(terms)])
    ]
    return numbers.astype(np.int64), Ragged.of_bytes(records)


def decode_buckets(records: Iterable[bytes], passages: int) -> Postings:
    """Undoes `encode_buckets`, but leaves the terms in the order of their lists."""

    def listed(dense: bytes, count: int) -> bytes:
        frequencies, postings = np.frombuffer(dense, FREQUENCY), np.empty(count, POSTING)
        held = np.flatnonzero((frequencies > 0) | (count == passages))  # a passage's length may be 0
        postings["passage"], postings["frequency"] = held, frequencies[held]
        return postings.tobytes()

    heads, lists = [], []
    for record in records:
        heads.append(record[SIZE_BYTES : (start := head_bytes(np.frombuffer(record, np.uint8)))])
        for _, count in struct.iter_unpack("<QI", heads[-1]):
            own = record[start : (start := start + list_bytes(count, passages))]
            lists.append(listed(own, count) if is_dense(count, passages) else own)
    return Postings(np.frombuffer(b"".join(heads), TERM), np.frombuffer(b"".join(lists), POSTING))
