"""Vectors → the shards of a FAISS index, each filled by one task."""

import faiss
import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.spark.frames import ragged, write_shards
from gramtable_pipeline.writing.files import write_file
from gramtable_pipeline.writing.shards import rows_per_shard
from gramtable_schemas.arrays import Array
from gramtable_schemas.manifest import File
from gramtable_schemas.rows import RowFormat, decode_vectors

_MOST_EXACT = 20_000
_MOST_FAST_CODES = 512  # FAISS's fast scan sums in 16 bits, which more codes overflow
_TRAINING_VECTORS = 4096  # FAISS uses 256 for each of a code's 16 values
_ADDED_AT_ONCE = 1 << 16


def exact_index(row_format: RowFormat) -> Array:
    """Serializes an empty index that compares a query with every vector."""
    codes = "Flat" if row_format.dtype == "float32" else "SQfp16"
    return _bytes_of(faiss.index_factory(row_format.dim, f"IDMap,{codes}", faiss.METRIC_INNER_PRODUCT))


def index_for(vectors: DataFrame, row_format: RowFormat, count: int) -> Array:
    """Serializes an empty index that suits this many vectors.

    For many it keeps 4 bits for each two values, and is trained on a sample. It has no inverted lists: scanning such
    codes takes less time than reading them from disk.
    """
    if count <= _MOST_EXACT:
        return exact_index(row_format)
    sample = vectors.where(F.col("slot") % max(1, count // _TRAINING_VECTORS) == 0).select("slot", "row")
    rows = np.stack([np.frombuffer(row, np.uint8) for _, row in sorted(sample.collect())])
    codes = row_format.dim if row_format.dim % 2 else row_format.dim // 2
    scan = "fs" if codes <= _MOST_FAST_CODES else "np"  # the latter skips a slow training that no search here uses
    index = faiss.index_factory(row_format.dim, f"IDMap,PQ{codes}x4{scan}", faiss.METRIC_INNER_PRODUCT)
    index.train(decode_vectors(rows, row_format))
    return _bytes_of(index)


def fill(vectors: DataFrame, empty: Array, row_format: RowFormat, slots: int, folder: Location) -> DataFrame:
    """Adds vectors to a copy of the `empty` index for each shard, and writes those.

    A vector has an `id`, a `row`, and a `slot` below `slots`, which decides its shard and its order.
    """
    shared = vectors.sparkSession.sparkContext.broadcast(empty)

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        index, order = faiss.deserialize_index(shared.value), np.argsort(rows["slot"].to_numpy())
        values, ids = ragged(rows["row"]).values.reshape(len(rows), -1), rows["id"].to_numpy()
        for some in np.split(order, range(_ADDED_AT_ONCE, len(order), _ADDED_AT_ONCE)):
            index.add_with_ids(decode_vectors(values[some], row_format), ids[some])
        return {"neighbors": write_file(folder / f"neighbors-{shard:05}.faiss", _bytes_of(index).data)}

    size = rows_per_shard(slots, row_format.row_bytes)
    return write_shards(vectors.select("slot", "id", "row"), F.expr(f"slot div {size}"), -(-slots // size), write)


def _bytes_of(index: faiss.Index) -> Array:
    data: Array = faiss.serialize_index(index)
    return data
