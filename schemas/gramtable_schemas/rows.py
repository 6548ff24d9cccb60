"""Fixed-size rows of numbers, and the map from IDs to the slots that hold them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gramtable_schemas.arrays import Array

_VALUE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1, "float8_e4m3fn": 1, "float8_e5m2": 1}
_SAMPLES = 16


@dataclass(frozen=True)
class RowFormat:
    """`dim` values, then `scales` float32 factors, each for an equal share of the values."""

    dtype: Literal["float32", "float16", "bfloat16", "int8", "float8_e4m3fn", "float8_e5m2"]
    dim: int
    scales: int = 0

    @property
    def row_bytes(self) -> int:
        return self.dim * _VALUE_BYTES[self.dtype] + 4 * self.scales


@dataclass(frozen=True)
class Matrix:
    """Where in a checkpoint a table's rows come from. `tensors` has the checksum of each one's `sampled_rows`."""

    name: str
    tensors: dict[str, str]


def sampled_rows(count: int) -> list[int]:
    return sorted({(count - 1) * step // (_SAMPLES - 1) for step in range(_SAMPLES) if count})


def vector_format(dtype: Literal["float16", "int8"], dim: int) -> RowFormat:
    return RowFormat(dtype, dim, scales=int(dtype == "int8"))


def vector_format_of(dtype: Literal["float16", "int8"], row_bytes: int) -> RowFormat:
    return vector_format(dtype, (row_bytes - vector_format(dtype, 0).row_bytes) // _VALUE_BYTES[dtype])


def encode_vectors(vectors: Array, row_format: RowFormat) -> Array:
    if row_format.dtype == "float16":
        return vectors.astype("<f2").view(np.uint8)
    scales = (np.abs(vectors).max(axis=1, keepdims=True) / 127).astype("<f4")
    values = np.rint(vectors / np.where(scales > 0, scales, 1)).astype(np.int8)
    return np.hstack([values.view(np.uint8), scales.view(np.uint8)])


def decode_vectors(rows: Array, row_format: RowFormat) -> Array:
    if row_format.dtype in ("float16", "float32"):
        return rows.view(row_format.dtype).astype(np.float32)
    values, scales = rows[:, : row_format.dim].view(np.int8), rows[:, row_format.dim :].copy().view("<f4")
    vectors: Array = values * scales
    return vectors


class SlotMap:
    """The listed IDs fill the first slots. The others follow in ID order, for as long as there are rows."""

    def __init__(self, listed: Array, rows: int) -> None:
        self.sorted_slots = np.argsort(listed, kind="stable").astype(np.uint32)
        self.sorted_ids = listed[self.sorted_slots]
        self.listed, self.rows = len(listed), rows
        self.nbytes = self.sorted_slots.nbytes + self.sorted_ids.nbytes

    def ids(self, slots: Array) -> Array:
        """Finds the slots' IDs. It is exact if the listed IDs ascend and fill the rows, as a phrase table's do,
        or if none is listed."""
        return self.sorted_ids.take(slots, mode="clip") if self.listed else slots

    def slots(self, ids: Array) -> Array:
        """Finds the IDs' slots: -1 for an ID that has no row, and for the ID -1."""
        slots = ids
        if len(self.sorted_ids):
            below = np.searchsorted(self.sorted_ids, ids.astype(self.sorted_ids.dtype))
            nearest = np.minimum(below, len(self.sorted_ids) - 1)
            slots = np.where(
                self.sorted_ids[nearest] == ids, self.sorted_slots[nearest], len(self.sorted_ids) + ids - below
            )
        return np.where((ids >= 0) & (slots < self.rows), slots, -1)
