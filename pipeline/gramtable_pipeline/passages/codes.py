"""Compact codes of passages' vectors, as FAISS indexes."""

from typing import Any

import faiss
import numpy as np

from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.rows import RowFormat, decode_vectors

TRAINING_VECTORS = 4096  # FAISS uses 256 for each of a code's 16 values
_MOST_CODES = 120  # of four bits
_PASSAGES_PER_RECORD = 1 << 16


def trained_index(sample: Array) -> Any:
    """Makes an empty index of product codes. It has no inverted lists, so it can miss no cluster."""
    dim = sample.shape[1]
    codes = max(count for count in range(1, _MOST_CODES + 1) if dim % count == 0)
    index = faiss.index_factory(dim, f"PQ{codes}x4fs", faiss.METRIC_INNER_PRODUCT)
    index.train(np.resize(sample, (max(len(sample), TRAINING_VECTORS), dim)))
    return index


def code_records(empty: Array, rows: Array, row_format: RowFormat) -> Ragged:
    """Fills copies of a serialized index with consecutive rows, and serializes each."""
    records = []
    for first in range(0, len(rows), _PASSAGES_PER_RECORD):
        index = faiss.deserialize_index(empty)
        index.add(decode_vectors(rows[first : first + _PASSAGES_PER_RECORD], row_format))
        records.append(faiss.serialize_index(index).tobytes())
    return Ragged.of_bytes(records)
