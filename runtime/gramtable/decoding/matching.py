"""Finds the phrases that end each context: a kernel on either side of the walk through the index."""

import numpy as np

from gramtable.decoding.compiling import Ints2D, Words, WritableHashes, kernel
from gramtable.phrases.index import PhraseIndex, Probe
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import MARKER

_MISSES = 4096
_MULTIPLIER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Matcher:
    """Notes the n-grams that one index lacks. It lacks their extensions too, so the next step reads no page for those.

    A note is one 64-bit hash, so threads need no lock to share them.
    """

    def __init__(self) -> None:
        self._misses = np.zeros(_MISSES, np.uint64)

    def probe(self, index: PhraseIndex, contexts: Array) -> Probe:
        encoded, reaches = _encode(contexts, self._misses, index.vocab_size, index.longest, index.token_bytes)
        stride = index.longest * index.token_bytes
        return Probe(encoded.tobytes(), range(stride, len(encoded) + 1, stride), reaches.tolist())

    def match(self, index: PhraseIndex, probe: Probe, contexts: Array) -> tuple[Array, Array]:
        """Returns the phrases' IDs by length and by order, as `Step` has them."""
        return _identify(index.walk(probe), contexts, self._misses, index.longest, index.max_order)


@kernel
def _hash_before(contexts: Ints2D, position: int, stop: int, length: int) -> np.uint64:
    """Hashes the `length` tokens before `stop`."""
    mixed = _MULTIPLIER
    for token in contexts[position, stop - length : stop]:
        mixed = (mixed ^ np.uint64(token)) * _MULTIPLIER
        mixed ^= mixed >> _HALF
    return mixed


@kernel
def _encode(
    contexts: Ints2D, misses: WritableHashes, vocab_size: int, longest: int, token_bytes: int
) -> tuple[Array, Array]:
    """Writes the end of each context as keys have it, and counts the tokens there that could make a phrase."""
    count, length = contexts.shape
    encoded, reaches = np.zeros(count * longest * token_bytes, np.uint8), np.zeros(count, np.int64)
    for position in range(count):
        stop = (position + 1) * longest * token_bytes
        for back in range(min(longest, length)):
            token, prefix = contexts[position, -1 - back], _hash_before(contexts, position, length - 1, back)
            if not 0 <= token < vocab_size or misses[prefix % np.uint64(_MISSES)] == prefix:
                break
            for byte in range(token_bytes):
                encoded[stop - back * token_bytes - 1 - byte] = token >> 8 * byte & 0xFF
            reaches[position] = back + 1
    return encoded, reaches


@kernel
def _identify(
    values: Words, contexts: Ints2D, misses: WritableHashes, longest: int, max_order: int
) -> tuple[Array, Array]:
    """Sorts the index's values by length and by order, and notes each context's shortest miss."""
    count, length = contexts.shape
    if len(values) != count * longest:
        raise ValueError("the values don't fit the contexts")
    by_length, by_order = np.full((count, longest), -1), np.full((count, max_order + 1), -1)
    for position in range(count):
        for place in range(longest):
            value = values[position * longest + place]
            if value != MARKER:
                by_length[position, place] = by_order[position, min(place, max_order)] = value
        # Not beyond `max_order`, where a name is kept without its prefix.
        for place in range(min(max_order - 1, longest, length)):
            if by_length[position, place] < 0:
                miss = _hash_before(contexts, position, length, place + 1)
                misses[miss % np.uint64(_MISSES)] = miss
                break
    return by_length, by_order
