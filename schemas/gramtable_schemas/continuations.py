"""A phrase's continuation record: total, distinct, then (token, count) pairs, all as LEB128 varints."""

from typing import NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges
from gramtable_schemas.varints import decode_varints, encode_varints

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
    encoded = encode_varints(numbers.reshape(-1))
    return Ragged(encoded.values, encoded.offsets[starts])


def decode_continuations(records: Ragged) -> Continuations:
    numbers, ends = decode_varints(records.values)
    starts = np.searchsorted(ends, records.offsets) // 2
    heads, kept = starts[:-1], starts[1:] - starts[:-1] - 1
    pairs = ranges(heads + 1, kept)
    first, second = numbers[0::2], numbers[1::2]
    return Continuations(first[heads], second[heads], kept, first[pairs], second[pairs])
