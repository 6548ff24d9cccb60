"""Writes a stage's numbered records as a store."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.spark.frames import ragged, write_shards, written_parts
from gramtable_pipeline.writing.shards import rows_per_shard, store_of, write_blocks
from gramtable_schemas.blocks import pack_records
from gramtable_schemas.manifest import File, Store


def record_bytes(records: pa.RecordBatch) -> dict[str, int]:
    return {"bytes": len(ragged(records["record"]).values)}


def write_records(records: DataFrame, layout: dict[str, int], folder: Location, part: str) -> Store:
    """Takes rows of `id` and `record`, and the number of `records` and their `bytes`. An ID with no row is empty."""
    count = layout["records"]
    size = rows_per_shard(count, layout["bytes"] // count + 1)

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        rows, first = rows.sort_by("id"), shard * size
        own = ragged(rows["record"]).spread(rows["id"].to_numpy() - first, min(size, count - first))
        return {part: write_blocks(folder, part, shard, [pack_records(own)])}

    every_shard = records.sparkSession.range(0, count, size).withColumn("record", F.lit(b""))
    written = write_shards(records.unionByName(every_shard), F.expr(f"id div {size}"), -(-count // size), write)
    return store_of(written_parts(written)[part])
