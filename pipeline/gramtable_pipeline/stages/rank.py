"""Phrases → the same with their IDs: by falling count, then the shorter, then the lower tokens."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.config import RankConfig
from gramtable_pipeline.spark.frames import Sizing, number_rows
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import MARKER
from gramtable_schemas.phrases import KINDS
from gramtable_schemas.stages import RANKED

PHRASES_PER_TASK = 2 << 20


def rank(mined: DataFrame, config: RankConfig, phrases: int, sizing: Sizing) -> DataFrame:
    entries = min(phrases, config.max_entries or phrases)
    if entries > MARKER:
        raise Error(f"A table holds at most {MARKER:,} phrases. Set rank.max_entries, or raise mine.min_count.")
    ranked = number_rows(mined, "id", sizing.partitions(phrases, PHRASES_PER_TASK), F.desc("count"), F.asc("key"))
    return ranked.where(F.col("id") < entries).select(*RANKED.names)


def count_ranked(ranked: DataFrame, token_bytes: int) -> dict[str, Any]:
    length = ((F.length("key") - 1) / token_bytes).cast("int")
    by_length: dict[str, int] = {}
    by_kind: dict[str, int] = {}
    for tokens, kind, phrases in sorted(ranked.groupBy(length, "kind").count().collect()):
        by_length[str(tokens)] = by_length.get(str(tokens), 0) + phrases
        by_kind[KINDS[kind]] = by_kind.get(KINDS[kind], 0) + phrases
    return {"entries": sum(by_length.values()), "by_length": by_length, "by_kind": by_kind}
