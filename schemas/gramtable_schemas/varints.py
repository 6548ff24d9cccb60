"""LEB128 varints, many at a time."""

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of


def encode_varints(numbers: Array) -> Ragged:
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


def decode_varints(encoded: Array) -> tuple[Array, Array]:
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
