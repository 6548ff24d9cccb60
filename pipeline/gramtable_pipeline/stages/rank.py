"""Phrases → the same with their IDs: by falling count, then the shorter, then the lower tokens."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.spark.frames import number_rows
from gramtable_pipeline.stages.sinks import Parquet
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import MARKER
from gramtable_schemas.phrases import KINDS
from gramtable_schemas.stages import RANKED

PHRASES_PER_TASK = 2 << 20


def _rank(context: Context) -> DataFrame:
    mined, phrases, sizing = context.read("mine"), context.counts("mine")["phrases"], context.sizing
    entries = min(phrases, context.config.rank.max_entries or phrases)
    if entries > MARKER:
        raise Error(f"A table holds at most {MARKER:,} phrases. Set rank.max_entries, or raise mine.min_count.")
    ranked = number_rows(mined, "id", sizing.partitions(phrases, PHRASES_PER_TASK), F.desc("count"), F.asc("key"))
    return ranked.where(F.col("id") < entries).select(*RANKED.names)


def _count(ranked: DataFrame, context: Context) -> dict[str, Any]:
    length = ((F.length("key") - 1) / context.vocabulary.token_bytes).cast("int")
    by_length: dict[str, int] = {}
    by_kind: dict[str, int] = {}
    for tokens, kind, phrases in sorted(ranked.groupBy(length, "kind").count().collect()):
        by_length[str(tokens)] = by_length.get(str(tokens), 0) + phrases
        by_kind[KINDS[kind]] = by_kind.get(KINDS[kind], 0) + phrases
    return {"entries": sum(by_length.values()), "by_length": by_length, "by_kind": by_kind}


STAGE = Stage(name="rank", version=1, inputs=("mine",), settings=("rank",), run=_rank, output=Parquet(RANKED, _count))
