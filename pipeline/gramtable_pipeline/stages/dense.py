"""Passages → a vector for each, and compact codes to search them by."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import faiss
import pyarrow as pa
import xxhash
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.config import AUTO_EMBEDDED_TOKENS
from gramtable_pipeline.models import encoder
from gramtable_pipeline.passages.codes import TRAINING_VECTORS, code_records, trained_index
from gramtable_pipeline.schemas import PASSAGE_VECTORS
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, cells, placed, ragged, where, write_shards, written_parts
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.passages import records_in
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.writing.shards import rows_per_shard, store_of, write_blocks
from gramtable_schemas import typed
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import pack_records, pack_rows
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import File, Store
from gramtable_schemas.rows import RowFormat, decode_vectors, encode_vectors, vector_format, vector_format_of

_PASSAGES_PER_TASK = 4000
_RENDERED = pa.schema({"id": pa.int64(), "text": pa.binary(), "rendered": pa.string()})


def _encoder_version(build: Build) -> list[str] | str | None:
    """Under `auto`, a build that can't get the encoder does without it."""
    try:
        return build.model_version(build.config.embed.encoder)
    except Error:
        if build.config.recall.vectors == "auto":
            return None
        raise


def _reason_to_skip(context: Context) -> str:
    if not context.config.recall.embeds(context.counts("passages")["tokens"]):
        return f"recall.vectors=auto embeds at most {AUTO_EMBEDDED_TOKENS:,} tokens"
    return "" if context.external else f"the encoder '{context.config.embed.encoder}' can't be loaded"


def _embed(context: Context) -> DataFrame:
    """Encodes the passages, but for those whose text the same encoder has encoded in an earlier build."""
    config, device, vocabulary = context.config.embed, context.config.device, context.vocabulary

    def render(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            texts = [record.rendered(vocabulary.spellings()) for record in records_in(batch, vocabulary)]
            hashes = [xxhash.xxh3_128_digest(text.encode()) for text in texts]
            yield batch_of(_RENDERED, id=batch["id"], text=hashes, rendered=texts)

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if "row" in batch.schema.names:
                yield batch.filter(batch["row"].is_valid()).select(PASSAGE_VECTORS.names)
                batch = batch.filter(batch["row"].is_null())
            if len(batch):
                vectors = encoder.encode(config, batch["rendered"].to_pylist(), gpus.granted(device), True)
                rows = encode_vectors(vectors, vector_format(config.dtype, vectors.shape[1]))
                yield batch_of(PASSAGE_VECTORS, id=batch["id"], row=cells(rows), text=batch["text"])

    tasks = context.sizing.partitions(context.counts("passages")["passages"], _PASSAGES_PER_TASK)
    passages = map_batches(context.read("passages", "id", "record"), render, _RENDERED)
    if known := context.cached("text", "row"):
        passages = passages.join(known.dropDuplicates(["text"]).hint("merge"), "text", "left")
    tasks = gpus.tasks_for(context.build.spark, device, tasks)
    return map_batches(placed(passages, tasks, F.col("id")), encode, PASSAGE_VECTORS)


def _count(embedded: Written, context: Context) -> dict[str, Any]:
    count = embedded.totals["rows"]
    row_format = vector_format_of(context.config.embed.dtype, embedded.totals["bytes"] // count)
    return {"vectors": count, "layout": vars(row_format)}


def _rows_by_id(vectors: pa.Table) -> Array:
    return ragged(vectors.sort_by("id")["row"]).values.reshape(len(vectors), -1)


def _stores(vectors: DataFrame, counts: dict[str, Any], folder: Location) -> dict[str, Store]:
    count, row_format = counts["vectors"], typed.load(RowFormat, counts["layout"])
    step, size = max(1, count // TRAINING_VECTORS), rows_per_shard(count, row_format.row_bytes)
    sample = to_arrow(where(vectors, lambda rows: rows["id"].to_numpy() % step == 0), PASSAGE_VECTORS)
    empty = faiss.serialize_index(trained_index(decode_vectors(_rows_by_id(sample), row_format)))

    def write(shard: int, own: pa.Table) -> dict[str, File]:
        codes = pack_records(code_records(empty, rows := _rows_by_id(own), row_format))
        parts = {"passage_vectors": pack_rows(rows), "passage_codes": codes}
        return {part: write_blocks(folder, part, shard, [packed]) for part, packed in parts.items()}

    parts = written_parts(write_shards(vectors, F.expr(f"id div {size}"), -(-count // size), write))
    return {
        part: store_of(shards, row_format.row_bytes * (part == "passage_vectors")) for part, shards in parts.items()
    }


STAGE = Stage(
    name="dense",
    version=2,
    inputs=("passages",),
    external=_encoder_version,
    cache_key=lambda build: replace(build.config.embed, max_vectors=0, batch_size=0),
    enabled=lambda config: config.recall.embeds(0),
    reason_to_skip=_reason_to_skip,
    steps=("encoding passages",),
    run=_embed,
    output=Parquet(PASSAGE_VECTORS, _count, lambda vectors: {"bytes": len(ragged(vectors["row"]).values)}),
    stores=_stores,
)
