"""A phrase's continuation record: total, distinct, then (token, count) pairs, all as LEB128 varints."""

from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges

TOP_CONTINUATIONS = 32


class Continuations(NamedTuple):
    """What follows each of several phrases. Phrase `i` owns `kept[i]` consecutive tokens and counts."""

    totals: Array
    distinct: Array
    kept: Array
    tokens: Array
    counts: Array


def encode_continuations(batch: Continuations) -> Ragged:
    starts = offsets_of(2 + 2 * batch.kept)
    numbers = np.empty((starts[-1] // 2, 2), np.int64)
    heads = starts[:-1] // 2
    pairs = ranges(heads + 1, batch.kept)
    numbers[heads, 0], numbers[heads, 1] = batch.totals, batch.distinct
    numbers[pairs, 0], numbers[pairs, 1] = batch.tokens, batch.counts
    encoded = _encode_varints(numbers.reshape(-1))
    return Ragged(encoded.values, encoded.offsets[starts])


def decode_continuations(records: Ragged) -> Continuations:
    numbers, ends = _decode_varints(records.values)
    starts = np.searchsorted(ends, records.offsets) // 2
    heads, kept = starts[:-1], starts[1:] - starts[:-1] - 1
    pairs = ranges(heads + 1, kept)
    first, second = numbers[0::2], numbers[1::2]
    return Continuations(first[heads], second[heads], kept, first[pairs], second[pairs])


def _encode_varints(numbers: Array) -> Ragged:
    widths = np.ones(len(numbers), np.int8)
    for shift in range(7, int(numbers.max(initial=0)).bit_length(), 7):
        widths += numbers >= 1 << shift
    offsets = offsets_of(widths)
    encoded = np.empty(offsets[-1], np.uint8)
    positions = offsets[:-1]
    while len(numbers):
        more = numbers > 0x7F
        encoded[positions] = (numbers.astype(np.uint8) & 0x7F) | (more.view(np.uint8) << 7)
        numbers, positions = numbers[more] >> 7, positions[more] + 1
    return Ragged(encoded, offsets)


def _decode_varints(encoded: Array) -> tuple[Array, Array]:
    """Returns the numbers, and the position of each one's last byte."""
    ends = np.flatnonzero(encoded < 0x80)
    numbers = encoded[ends].astype(np.int64)
    # The byte before position 0 wraps to the final byte, which ends a number, so the walk stops there too.
    longer, back = np.flatnonzero(encoded[ends - 1] >= 0x80), 1
    while len(longer):
        positions = ends[longer] - back
        numbers[longer] = (numbers[longer] << 7) | (encoded[positions] & 0x7F)
        longer, back = longer[encoded[positions - 1] >= 0x80], back + 1
    return numbers, ends
