"""Postings: for each key, how many passages hold it, and which if they are few. A record is a bucket of keys."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges
from gramtable_schemas.varints import decode_varints, encode_varints

MOST_POSTINGS = 512  # a key in more passages points nowhere, and keeps only its count
FINGERPRINT_BITS = 32
ABSENT = b"\0"  # the entry of a key that no passage holds

_TOKENS_PER_BUCKET = 64
_FINGERPRINT = (1 << FINGERPRINT_BITS) - 1
_HEAD = np.dtype([("fingerprint", "<u4"), ("size", "<u2")])
_HEAD_FORMAT = struct.Struct("<IH")


class Postings(NamedTuple):
    counts: Array  # of the passages that hold each key
    passages: Ragged  # ascending, and none for a key that is in too many


def buckets_for(tokens: int) -> int:
    return min(tokens // _TOKENS_PER_BUCKET + 1, (1 << 31) - 1)


def addresses_of(keys: Array, buckets: int) -> Array:
    """Returns each key's bucket in the high bits, and its fingerprint in the low."""
    bucket = (keys >> FINGERPRINT_BITS) * buckets >> FINGERPRINT_BITS
    addresses: Array = (bucket << FINGERPRINT_BITS | keys & _FINGERPRINT).view(np.int64)
    return addresses


def encode_buckets(addresses: Array, postings: Postings) -> tuple[Array, Ragged]:
    """Takes ascending addresses, and returns the buckets that they fall in, and their records."""
    passages, bounds = postings.passages
    gaps, firsts = np.diff(passages, prepend=0), bounds[:-1][postings.passages.lengths > 0]
    gaps[firsts] = passages[firsts]
    encoded = encode_varints(np.insert(gaps, bounds[:-1], postings.counts))
    entries = Ragged(encoded.values, encoded.offsets[bounds + np.arange(len(bounds))])
    heads = np.empty(len(addresses), _HEAD)
    heads["fingerprint"], heads["size"] = addresses & _FINGERPRINT, entries.lengths

    buckets, starts, sizes = np.unique(addresses >> FINGERPRINT_BITS, return_index=True, return_counts=True)
    parts = [sizes.astype("<u2").view(np.uint8), heads.view(np.uint8), entries.values]
    begins = [2 * np.arange(len(buckets)), _HEAD.itemsize * starts, entries.offsets[starts]]
    lengths = np.column_stack([np.diff(begin, append=len(part)) for begin, part in zip(begins, parts, strict=True)])
    places = np.column_stack(begins) + offsets_of(np.array(list(map(len, parts))))[:-1]
    return buckets, Ragged(np.concatenate(parts)[ranges(places.ravel(), lengths.ravel())], offsets_of(lengths.sum(1)))


def entry_in(record: bytes, address: int) -> bytes:
    """Finds a key's entry in the record of its bucket."""
    start = 2 + _HEAD.itemsize * int.from_bytes(record[:2], "little")
    for fingerprint, size in _HEAD_FORMAT.iter_unpack(record[2:start]):
        if fingerprint == address & _FINGERPRINT:
            return record[start : start + size]
        start += size
    return ABSENT


def decode_entries(entries: Sequence[bytes]) -> Postings:
    joined = Ragged.of_bytes(entries)
    numbers, ends = decode_varints(joined.values)
    bounds = ends.searchsorted(joined.offsets)
    counts, gaps = numbers[bounds[:-1]], np.delete(numbers, bounds[:-1])
    bounds -= np.arange(len(bounds))
    sums = offsets_of(gaps)
    return Postings(counts, Ragged(sums[1:] - sums[bounds[:-1]].repeat(np.diff(bounds)), bounds))
