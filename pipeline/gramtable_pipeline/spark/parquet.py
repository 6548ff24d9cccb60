"""A stage's rows between Spark's tasks and the work folder.

pyarrow reads and writes them, in the task that uses or makes them. So they stay out of the JVM, and a bucket needs no
connector.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gramtable.storage.locations import Location
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, map_items
from gramtable_pipeline.writing.files import remove
from gramtable_pipeline.writing.parquet import Stripe, read_stripes, write_files
from gramtable_pipeline.writing.work import Output

Tally = Callable[[pa.RecordBatch], Mapping[str, int]]

_REPORTS = pa.schema([("report", pa.string())])


def write_rows(
    frame: DataFrame, schema: pa.Schema, folder: Location, tally: Tally
) -> tuple[dict[str, int], Counter[str]]:
    """Returns the files' sizes by name, and the sum of `tally` over the batches, with their `rows`.

    Both come from each task's one accepted run. The files of other runs are removed.
    """

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        own = Counter[str]()

        def tallied(batch: pa.RecordBatch) -> pa.RecordBatch:
            own.update({"rows": len(batch), **tally(batch)})
            return batch

        files = dict(write_files((tallied(batch.select(schema.names)) for batch in batches), schema, folder))
        yield batch_of(_REPORTS, report=[json.dumps([files, own], default=int)])

    sizes, totals = dict[str, int](), Counter[str]()
    for files, own in (json.loads(row[0]) for row in map_batches(frame, write, _REPORTS).collect()):
        sizes |= files
        totals.update(own)
    remove(*(path for path in folder.iterdir() if path.name not in sizes))
    return sizes, totals


def read_rows(spark: SparkSession, schema: pa.Schema, outputs: Sequence[Output], tasks: int) -> DataFrame:
    """Shares the files out evenly. One that is more than a task's share is cut into stripes."""
    files = [pair for output in outputs for pair in output.files.items()]
    share, stripes = 1 + sum(size for _, size in files) // tasks, []
    for path, size in files:
        count = max(1, round(size / share))
        stripes += [(Stripe(path, first, count), size // count) for first in range(count)]
    return map_items(spark, stripes, tasks, partial(read_stripes, schema=schema), schema)
