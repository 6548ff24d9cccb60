"""Ranked phrases → a vector for each of those most worth one."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.models import encoder
from gramtable_pipeline.schemas import EMBEDDED, RANKED
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.frames import Sizing, batch_of, cells, number_rows, ragged, where
from gramtable_pipeline.spark.shuffles import Group, shuffle
from gramtable_pipeline.stages.rank import PHRASES_PER_TASK
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.arrays import Array
from gramtable_schemas.rows import encode_vectors, vector_format

_VECTORS_PER_TASK = 10_000
_MOST_TASKS_PER_CORE = 32
_ENCODING = "encoding phrases"
_CHOSEN = pa.schema(map(EMBEDDED.field, ("slot", "id", "key")))
_CANDIDATES = pa.schema(map(RANKED.field, ("id", "key", "kind")))


def _embed(context: Context) -> DataFrame:
    """Encodes the chosen phrases, but for those that the same encoder has encoded in an earlier build."""
    config, device, vocabulary, sizing = context.config.embed, context.config.device, context.vocabulary, context.sizing
    ranked, entries = context.read("rank", *_CANDIDATES.names), context.counts("rank")["entries"]
    known = context.cached("key", "row")

    def texts_of(batch: pa.RecordBatch) -> list[str]:
        _, texts = vocabulary.tokens_and_texts(ragged(batch["key"]))
        return [texts.run(row).tobytes().decode().strip() for row in range(len(batch))]

    def task_of(batch: pa.RecordBatch) -> Array:
        """Keeps a phrase's spellings together, because an encoder may read them alike."""
        return np.array([zlib.crc32(text.lower().encode()) % tasks for text in texts_of(batch)])

    def encode(_: int, groups: Iterator[Group]) -> Iterator[pa.RecordBatch]:
        for group in groups:
            for batch in filter(len, group.rows.combine_chunks().to_batches(2 * _VECTORS_PER_TASK)):
                vectors = encoder.encode(config, texts_of(batch), gpus.granted(device))
                rows = encode_vectors(vectors, vector_format(config.dtype, vectors.shape[1]))
                yield batch_of(EMBEDDED, slot=batch["slot"], id=batch["id"], key=batch["key"], row=cells(rows))

    vectors = min(config.max_vectors, entries)
    chosen = _choose(ranked, vectors, vocabulary, entries, sizing)
    context.activity.begin(_ENCODING)
    tasks = sizing.partitions(vectors, max(_VECTORS_PER_TASK, vectors // (sizing.cores * _MOST_TASKS_PER_CORE)))
    new = chosen if known is None else chosen.join(known.select("key").hint("merge"), "key", "left_anti")
    per_task = -(-tasks // gpus.tasks_for(ranked.sparkSession, device, tasks))
    encoded = shuffle(new, _CHOSEN, task_of, tasks, encode, EMBEDDED, per_task)
    if known is None:
        return encoded
    return encoded.unionByName(chosen.join(known.dropDuplicates(["key"]).hint("merge"), "key"))


def _choose(ranked: DataFrame, vectors: int, vocabulary: Vocabulary, entries: int, sizing: Sizing) -> DataFrame:
    """Gives slots to entities and terms, then multi-token n-grams, then single tokens, which the model embeds too."""
    if vectors == entries:
        return ranked.select(F.col("id").alias("slot"), "id", "key")
    partitions, is_ngram = sizing.partitions(vectors, PHRASES_PER_TASK), F.col("kind") == 0
    enough = vectors + vocabulary.info.vocab_size
    candidates = where(ranked, lambda rows: (rows["kind"].to_numpy() > 0) | (rows["id"].to_numpy() < enough))
    is_single = F.length("key") == 1 + vocabulary.token_bytes
    candidates = candidates.select("id", "key", F.when(~is_ngram, 0).when(~is_single, 1).otherwise(2).alias("queue"))
    chosen = number_rows(candidates, "claim", partitions, F.col("queue"), F.col("id")).where(F.col("claim") < vectors)
    return number_rows(chosen.select("id", "key"), "slot", partitions, F.col("id"))


def _tally(embedded: pa.RecordBatch) -> dict[str, int]:
    moved = embedded["slot"].to_numpy() != embedded["id"].to_numpy()
    return {"bytes": len(ragged(embedded["row"]).values), "moved": moved.sum()}


def _count(embedded: Written, _: Context) -> dict[str, Any]:
    vectors, size, moved = (embedded.totals[name] for name in ("rows", "bytes", "moved"))
    return {"vectors": vectors, "layout": {"row_bytes": size // vectors, "slot_is_id": not moved}}


def _encoding(build: Build) -> tuple[Any, ...]:
    """Returns all that decides one phrase's vector."""
    config = build.config.embed
    return build.vocabulary.info.fingerprint, replace(config, max_vectors=0), build.model_version(config.encoder)


STAGE = Stage(
    name="embed",
    version=2,
    inputs=("rank",),
    settings=("embed",),
    cache_key=_encoding,
    enabled=lambda config: config.embed.max_vectors > 0,
    check=lambda config: encoder.check_encoder(config.embed.encoder),
    steps=("choosing phrases", _ENCODING),
    run=_embed,
    output=Parquet(EMBEDDED, _count, _tally),
)
