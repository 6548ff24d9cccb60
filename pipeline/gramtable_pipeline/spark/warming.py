"""Pays a local Spark's first costs while nothing waits for it."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from pyspark.sql import SparkSession

from gramtable_pipeline.spark.frames import batch_of, map_groups, map_items
from gramtable_pipeline.spark.interrupts import interruptible

_TASKS = pa.schema([("task", pa.int64())])


def warm_up(spark: SparkSession, load: Callable[[], object]) -> None:
    """Runs a first job, for which the JVM loads its classes, and each worker calls `load`."""

    def task(own: list[int]) -> Iterator[pa.RecordBatch]:
        load()
        yield batch_of(_TASKS, task=own)

    cores = spark.sparkContext.defaultParallelism
    with interruptible(spark):
        tasks = map_items(spark, [(number, 1) for number in range(cores)], cores, task, _TASKS)
        map_groups(tasks, 1, ["task"], lambda group: group.to_batches()[0], _TASKS).collect()
