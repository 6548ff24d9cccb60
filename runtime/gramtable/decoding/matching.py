"""Finds the phrases that end each context: a kernel on either side of the walk through LMDB."""

import numpy as np

from gramtable.decoding.compiling import Ints, Ints2D, Words, WritableHashes, WritableInts2D, kernel
from gramtable.phrases.index import PhraseIndex, Probe
from gramtable.phrases.trie import ROOT, TOKEN_BITS
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import ID_DTYPE, MARKER

MISSES = 4096
_ID_BYTES = ID_DTYPE.itemsize
_MULTIPLIER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def match_hot(index: PhraseIndex, contexts: Array, misses: Array) -> tuple[Array, Probe]:
    """Returns the IDs by length that the trie has, and the probe for the others.

    `misses` notes n-grams that the index lacks. It lacks their extensions too, so the next step reads no page for
    those. A note is one 64-bit hash, so threads need no lock to share them.
    """
    count, trie, stride = len(contexts), index.trie, index.longest * index.token_bytes
    encoded, depths, reaches = bytearray(count * stride), bytearray(count), bytearray(count)
    shape = index.vocab_size, index.longest, index.token_bytes
    by_length = _probe(contexts, misses, trie.edges, trie.ids, *shape, encoded, depths, reaches)
    return by_length, (encoded, range(stride, len(encoded) + 1, stride), depths, reaches)


@kernel
def _hash_before(contexts: Ints2D, position: int, stop: int, length: int) -> np.uint64:
    """Hashes the `length` tokens before `stop`."""
    mixed = _MULTIPLIER
    for token in contexts[position, stop - length : stop]:
        mixed = (mixed ^ np.uint64(token)) * _MULTIPLIER
        mixed ^= mixed >> _HALF
    return mixed


@kernel
def _probe(
    contexts: Ints2D,
    misses: WritableHashes,
    edges: Ints,
    ids: Words,
    vocab_size: int,
    longest: int,
    token_bytes: int,
    encoded: bytearray,
    depths: bytearray,
    reaches: bytearray,
) -> Array:
    """Walks the trie back from the end of each context, and fills in the parts of a `Probe`."""
    count, length = contexts.shape
    by_length = np.full((count, longest), -1)
    for position in range(count):
        stop = (position + 1) * longest * token_bytes
        for back in range(min(longest, length)):
            token, prefix = contexts[position, -1 - back], _hash_before(contexts, position, length - 1, back)
            if not 0 <= token < vocab_size or misses[prefix % np.uint64(MISSES)] == prefix:
                break
            for byte in range(token_bytes):
                encoded[stop - back * token_bytes - 1 - byte] = token >> 8 * byte & 0xFF
            reaches[position] = back + 1
            if depths[position] == back:
                edge = (by_length[position, back - 1] if back else ROOT) << TOKEN_BITS | token
                place = np.searchsorted(edges, edge)
                if place < len(edges) and edges[place] == edge:
                    by_length[position, back], depths[position] = ids[place], back + 1
    return by_length


@kernel
def merge_matches(
    by_length: WritableInts2D, values: bytearray, contexts: Ints2D, misses: WritableHashes, max_order: int
) -> Array:
    """Adds LMDB's values to the IDs by length, returns the IDs by order, and notes each context's shortest miss."""
    (count, longest), length = by_length.shape, contexts.shape[1]
    if len(values) != by_length.size * _ID_BYTES:
        raise ValueError("the values don't fit the contexts")
    by_order = np.full((count, max_order + 1), -1)
    for position in range(count):
        for place in range(longest):
            value, start = 0, (position * longest + place) * _ID_BYTES
            for byte in range(_ID_BYTES):
                value |= values[start + byte] << 8 * byte
            if value != MARKER:
                by_length[position, place] = value
            if by_length[position, place] >= 0:
                by_order[position, min(place, max_order)] = by_length[position, place]
        # Not beyond `max_order`, where a name is kept without its prefix.
        for place in range(min(max_order - 1, longest, length)):
            if by_length[position, place] < 0:
                miss = _hash_before(contexts, position, length, place + 1)
                misses[miss % np.uint64(MISSES)] = miss
                break
    return by_order
