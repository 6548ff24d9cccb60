"""Phrases → the same with their IDs: by falling count, then the shorter, then the lower tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from gramtable_pipeline.mining.ordering import rank_order, rank_strings
from gramtable_pipeline.schemas import MINED, RANKED
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import ragged
from gramtable_pipeline.spark.shuffles import Group, shuffle, to_arrow
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import MARKER, MAX_PHRASE_TOKENS
from gramtable_schemas.phrases import KINDS

PHRASES_PER_TASK = 1 << 20
_SAMPLES_PER_TASK = 128
_COMPARED_KEY_BYTES = 12  # in choosing a phrase's task. Phrases that agree so far go to the same one.
_SORTING = "sorting phrases"
_ORDER = pa.schema(map(MINED.field, ("key", "count")))


def _rank(context: Context) -> DataFrame:
    phrases = context.counts("mine")["phrases"]
    entries = min(phrases, context.config.rank.max_entries or phrases)
    if entries > MARKER:
        raise Error(f"A table holds at most {MARKER:,} phrases. Set rank.max_entries, or raise mine.min_count.")
    bounds = _bounds(context, phrases, context.sizing.partitions(phrases, PHRASES_PER_TASK))
    context.activity.begin(_SORTING)

    def range_of(batch: pa.RecordBatch) -> Array:
        ranges: Array = bounds.searchsorted(_strings_of(batch), "right")
        return ranges

    def number(_: int, groups: Iterator[Group]) -> Iterator[pa.RecordBatch]:
        for _, rows, before in groups:
            order = rank_order(rows["count"].to_numpy(), ragged(rows["key"]))[: max(0, entries - before)]
            yield from rows.take(order).add_column(0, "id", [before + np.arange(len(order))]).to_batches()

    return shuffle(context.read("mine"), MINED, range_of, len(bounds) + 1, number, RANKED)


def _bounds(context: Context, phrases: int, tasks: int) -> Array:
    """Cuts the order into ranges of about equal size, by a sample."""
    step = max(1, phrases // (tasks * _SAMPLES_PER_TASK))

    def sample(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in batches:
            yield batch.take(np.arange(first, len(batch), step))
            first = (first - len(batch)) % step

    strings = np.sort(_strings_of(to_arrow(map_batches(context.read("mine", *_ORDER.names), sample, _ORDER), _ORDER)))
    bounds: Array = strings[np.arange(1, tasks) * len(strings) // tasks]
    return bounds


def _strings_of(rows: pa.RecordBatch | pa.Table) -> Array:
    return rank_strings(rows["count"].to_numpy(), ragged(rows["key"]), _COMPARED_KEY_BYTES)


def _tally(ranked: pa.RecordBatch) -> dict[str, int]:
    keys = ragged(ranked["key"])
    lengths, kinds = np.bincount(keys.values[keys.offsets[:-1]]), np.bincount(ranked["kind"].to_numpy())
    return {str(length): n for length, n in enumerate(lengths)} | dict(zip(KINDS, kinds, strict=False))


def _count(ranked: Written, _: Context) -> dict[str, Any]:
    totals, lengths = ranked.totals, map(str, range(1, MAX_PHRASE_TOKENS + 1))
    by_length, by_kind = ({name: totals[name] for name in names if totals[name]} for names in (lengths, KINDS))
    return {"entries": totals["rows"], "by_length": by_length, "by_kind": by_kind}


STAGE = Stage(
    name="rank",
    version=1,
    inputs=("mine",),
    settings=("rank",),
    steps=("sampling", _SORTING),
    run=_rank,
    output=Parquet(RANKED, _count, _tally),
)
