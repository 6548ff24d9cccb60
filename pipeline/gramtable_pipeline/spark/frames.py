"""Moves data between Spark, Arrow and NumPy."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from gramtable_pipeline.schemas import WRITTEN
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.placing import groups_in, share_out, with_hash
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.manifest import File

T = TypeVar("T")

_CACHED: ContextVar[list[DataFrame]] = ContextVar("cached frames")
_LEAST_SHARE = 128
_ROW_BITS = 33  # monotonically_increasing_id is the partition, shifted by this, plus the row


@dataclass(frozen=True)
class Sizing:
    """Decides how many partitions a piece of work gets. Results never depend on it."""

    cores: int
    fixed: int | None = None

    def partitions(self, amount: int, per_partition: int) -> int:
        """Keeps every core busy, unless the work is so little that a second task would cost more than it saves."""
        if not self.fixed and amount * _LEAST_SHARE < per_partition:
            return 1
        return self.fixed or self.cores * -(-amount // (per_partition * self.cores))


def schema_of(frame: DataFrame) -> pa.Schema:
    return to_arrow_schema(frame.schema)


def batch_of(schema: pa.Schema, **columns: Any) -> pa.RecordBatch:
    """Makes a batch from columns by name, in the schema's order, because Spark takes them by position."""
    arrays = {name: _array(column) for name, column in columns.items()}
    return pa.RecordBatch.from_pydict(arrays, schema=schema)


def _array(column: Any) -> Any:
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    return _binary(column) if isinstance(column, Ragged) else column


def _binary(column: Ragged) -> pa.Array:
    offsets = pa.array(column.offsets).cast(pa.int32())  # raises, where NumPy would wrap, past 2 GiB
    buffers = [None, offsets.buffers()[1], pa.py_buffer(np.ascontiguousarray(column.values))]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def ragged(column: pa.Array | pa.ChunkedArray) -> Ragged:
    """Views a binary column as ragged bytes."""
    column = column.cast(pa.large_binary())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    _, offsets, values = column.buffers()
    whole = Ragged(np.frombuffer(values or b"", np.uint8), np.frombuffer(offsets, np.int64))
    return whole.between(column.offset, column.offset + len(column))


def cells(rows: Array) -> Ragged:
    """Views rows of bytes as the cells of a binary column."""
    return Ragged(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1])


def slices(batch: pa.RecordBatch, column: str, size: int) -> Iterator[pa.RecordBatch]:
    """Cuts a batch into runs of rows that hold about `size` bytes of a column."""
    firsts = np.unique(ragged(batch[column]).offsets[:-1] // size, return_index=True)[1]
    return (batch[start:stop] for start, stop in pairwise([*firsts, len(batch)]))


def token_stream(column: pa.Array) -> Array:
    return ragged(column).values.view("<i4")


def map_items(
    spark: SparkSession,
    items: Sequence[tuple[T, int]],
    tasks: int,
    function: Callable[[list[T]], Iterable[pa.RecordBatch]],
    schema: pa.Schema,
) -> DataFrame:
    """Shares out items, each with its size in bytes, and calls `function` with each task's own."""
    tasks = max(1, min(tasks, len(items)))
    shares = spark.sparkContext.broadcast(share_out(items, tasks))

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        return function([item for batch in batches for task in batch["id"].to_pylist() for item in shares.value[task]])

    return map_batches(spark.range(tasks, numPartitions=tasks), apply, schema)


def where(frame: DataFrame, is_kept: Callable[[pa.RecordBatch], Any]) -> DataFrame:
    """Filters rows in Python, so that a chain of functions goes on."""
    return map_batches(frame, lambda batches: (batch.filter(is_kept(batch)) for batch in batches), schema_of(frame))


def placed(frame: DataFrame, partitions: int, number: Column) -> DataFrame:
    """Sends each row to the partition of its `number`, modulo their count. Hashing a few numbers would be uneven."""
    hashed = F.expr(f"array({', '.join(str(with_hash(partition)) for partition in range(partitions))})")
    return frame.repartition(partitions, hashed[F.pmod(number, F.lit(partitions)).cast("int")])


def map_groups(
    frame: DataFrame,
    partitions: int,
    keys: list[str],
    function: Callable[[pa.Table], pa.RecordBatch],
    schema: pa.Schema,
) -> DataFrame:
    """Calls `function` on each group. The first key, a number, picks the task."""
    grouped = placed(frame, partitions, F.col(keys[0])).sortWithinPartitions(*keys)
    return map_batches(grouped, lambda batches: map(function, groups_in(batches, keys)), schema)


def cached(frame: DataFrame) -> DataFrame:
    """Persists a frame until the block of `releasing_caches` ends."""
    _CACHED.get([]).append(frame)
    return frame.persist()


@contextmanager
def releasing_caches() -> Iterator[None]:
    """Drops what the block has `cached`, and nothing that the session's owner has."""
    token = _CACHED.set(frames := list[DataFrame]())
    try:
        yield
    finally:
        _CACHED.reset(token)
        with suppress(Py4JError, OSError):  # if the JVM is gone, the stage has said so
            for frame in reversed(frames):
                frame.unpersist()


def number_rows(frame: DataFrame, name: str, partitions: int, *order: Column) -> DataFrame:
    """Adds each row's place in a total order. Only the partitions' sizes come to the driver.

    The sorted rows are cached, which fixes the range bounds for the two passes over them.
    """
    ordered = frame.repartitionByRange(partitions, *order).sortWithinPartitions(*order)
    ordered = ordered.withColumn(name, F.monotonically_increasing_id())
    if partitions == 1:
        return ordered
    ordered, partition = cached(ordered), F.shiftright(name, _ROW_BITS).cast("int")
    first = _sum_before(ordered, partition, partitions, F.lit(1))
    return ordered.withColumn(name, first + F.col(name).bitwiseAND((1 << _ROW_BITS) - 1))


def number_runs(frame: DataFrame, name: str, size: Column, partitions: int, *order: Column) -> DataFrame:
    """Does what `number_rows` does, for rows that each stand for `size` numbers. A row gets the first of them."""
    ranged, partition = frame.repartitionByRange(partitions, *order), F.col(name)
    ranged = cached(ranged.withColumn(name, F.spark_partition_id()))
    within = F.sum(size).over(Window.partitionBy(name).orderBy(*order)) - size
    return ranged.withColumn(name, within + _sum_before(ranged, partition, partitions, size))


def _sum_before(frame: DataFrame, partition: Column, partitions: int, size: Column) -> Column:
    """Adds up the sizes in the partitions before a row's own."""
    sums = frame.groupBy(partition).agg(F.sum(size)).collect() if partitions > 1 else []
    sizes = {row[0]: row[1] for row in sums}
    firsts = accumulate((sizes.get(index, 0) for index in range(partitions)), initial=0)
    return F.array(*(F.lit(value).cast("long") for value in firsts))[partition]


def write_shards(
    frame: DataFrame, shard_of: Column, tasks: int, write: Callable[[int, pa.Table], dict[str, File]]
) -> DataFrame:
    """Calls `write` with each shard's rows. It returns the files that it wrote, by the part they belong to."""

    def write_group(rows: pa.Table) -> pa.RecordBatch:
        shard = rows["shard"][0].as_py()
        return written_batch(shard, write(shard, rows))

    return map_groups(frame.withColumn("shard", shard_of), tasks, ["shard"], write_group, WRITTEN)


def written_batch(shard: int, files: Mapping[str, File]) -> pa.RecordBatch:
    """Reports a shard's files, by the part they belong to."""
    entries = [json.dumps(asdict(file)) for file in files.values()]
    return batch_of(WRITTEN, part=list(files), shard=[shard] * len(files), entry=entries)


def written_parts(written: DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Runs the writing, and gives each part's entries for the manifest."""
    parts: dict[str, list[dict[str, Any]]] = {}
    for part, _, entry in sorted(written.collect()):
        parts.setdefault(part, []).append(json.loads(entry))
    return parts
