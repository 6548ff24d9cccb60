"""Token streams → every phrase that is frequent enough, with its count and continuations."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from gramtable_pipeline.mining.filters import BitFilter, hashes_of
from gramtable_pipeline.mining.names import BITS_PER_NAME, NameFilter, by_length, name_runs, named
from gramtable_pipeline.mining.ngrams import NgramSpec, Run, count_chunk, merge_runs
from gramtable_pipeline.mining.packing import MOST_BUCKETS
from gramtable_pipeline.schemas import MINED, NAMES, RUNS
from gramtable_pipeline.spark.chains import map_batches, union
from gramtable_pipeline.spark.frames import Sizing, batch_of, map_groups, ragged, where
from gramtable_pipeline.spark.shuffles import cached_in_cells
from gramtable_pipeline.stages.batching import token_chunks
from gramtable_pipeline.stages.select import counted_documents
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.continuations import encode_continuations
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import decode_keys, encode_keys, token_bytes_for

_TOKENS_PER_BUCKET = 4 << 20
_COUNTING = "counting all phrases"
_BITS_PER_TRIGRAM = 16
_BITS, _ROWS = pa.schema([("bits", pa.binary())]), pa.schema([("rows", pa.int64())])


def _run(context: Context) -> DataFrame:
    config, proposed = context.config.mine, [context.read(miner) for miner in context.gathered]
    spec = NgramSpec(context.vocabulary.info.vocab_size, range(1, config.max_order + 1), config.min_count)
    names = union(*proposed) if proposed else None
    mined = mine(counted_documents(context), spec, context.counts("select")["tokens"], context.sizing, names)
    context.activity.begin(_COUNTING)
    return mined


def mine(streams: DataFrame, spec: NgramSpec, tokens: int, sizing: Sizing, names: DataFrame | None = None) -> DataFrame:
    """Counts the n-grams, and the `names` that miners proposed. Names give n-grams their kinds, and may be longer."""
    buckets = min(sizing.partitions(tokens, _TOKENS_PER_BUCKET), MOST_BUCKETS)
    long_names = _filter_of(names, spec.orders.stop) if names else None
    if not (spec.prunes and spec.min_count > 1 and 3 in spec.orders and 4 in spec.orders):
        return _counted(streams, spec, buckets, names, long_names)
    width = token_bytes_for(spec.vocab_size)
    short_spec = replace(spec, orders=range(spec.orders.start, 4))
    long_spec = replace(spec, orders=range(4, spec.orders.stop))
    short = cached_in_cells(_counted(streams, short_spec, buckets, names and _of_lengths(names, 0, 3)), MINED)
    trigrams = _filled(
        where(short, lambda rows: ragged(rows["key"]).lengths == 1 + 3 * width),
        _BITS_PER_TRIGRAM,
        lambda bits, batch: bits.add(hashes_of(list(decode_keys(ragged(batch["key"]), width).values.reshape(-1, 3).T))),
    )
    longer = names and _of_lengths(names, 4)
    return union(short, _counted(streams, long_spec, buckets, longer, long_names, trigrams))


def _of_lengths(names: DataFrame, least: int, most: float = math.inf) -> DataFrame:
    def is_kept(rows: pa.RecordBatch) -> Array:
        lengths = ragged(rows["tokens"]).lengths // 4
        return (least <= lengths) & (lengths <= most)

    return where(names, is_kept)


def _counted(
    streams: DataFrame,
    spec: NgramSpec,
    buckets: int,
    names: DataFrame | None,
    long_names: NameFilter | None = None,
    trigrams: BitFilter | None = None,
) -> DataFrame:
    filters = streams.sparkSession.sparkContext.broadcast((long_names, trigrams))

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        sought, frequent = filters.value
        for chunk, overlap in token_chunks(batches):
            yield from _rows(count_chunk(chunk, spec, buckets, frequent, overlap))
            if sought:
                yield from _rows(sought.runs_in(chunk, spec, buckets, overlap))

    def send_names(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for kind in pc.unique(batch["kind"]).to_pylist():
                of_kind = batch.filter(pc.field("kind") == kind)
                for rows, tokens in _tokens_of(of_kind):
                    yield from _rows(name_runs(tokens, of_kind["ceiling"].to_numpy()[rows], spec, buckets), kind)

    runs = map_batches(streams, count, RUNS)
    if names:
        runs = union(runs, map_batches(names, send_names, RUNS))
    return map_groups(runs, buckets, ["bucket", "order"], lambda group: _merge(group, spec), MINED)


def _rows(runs: Iterable[Run], kind: int = 0) -> Iterator[pa.RecordBatch]:
    return (pa.RecordBatch.from_pylist([{**run._asdict(), "kind": kind}], RUNS) for run in runs)


def _tokens_of(names: pa.RecordBatch) -> Iterator[tuple[Array, Array]]:
    cells = ragged(names["tokens"])
    return by_length(Ragged(cells.values.view("<i4"), cells.offsets // 4))


def _filter_of(names: DataFrame, shortest: int) -> NameFilter:
    def add(bits: BitFilter, batch: pa.RecordBatch) -> None:
        for _, tokens in _tokens_of(batch):
            NameFilter(bits, shortest).add(tokens)

    return NameFilter(_filled(_of_lengths(names, shortest), BITS_PER_NAME, add), shortest)


def _filled(rows: DataFrame, bits_per_row: int, add: Callable[[BitFilter, pa.RecordBatch], None]) -> BitFilter:
    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield batch_of(_ROWS, rows=[sum(map(len, batches))])

    size = sum(row[0] for row in map_batches(rows, count, _ROWS).collect()) * bits_per_row

    def fill(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        filling = BitFilter.empty(size)
        for batch in batches:
            add(filling, batch)
        yield batch_of(_BITS, bits=[filling.bits.tobytes()])

    filled = map_batches(rows, fill, _BITS, tasks=1).collect()  # one for each frame of a union
    return BitFilter(reduce(np.bitwise_or, (np.frombuffer(row[0], "u1") for row in filled), BitFilter.empty(size).bits))


def _merge(group: pa.Table, spec: NgramSpec) -> pa.RecordBatch:
    by_kind: dict[int, list[Run]] = {}
    for row in group.to_pylist():
        by_kind.setdefault(row.pop("kind"), []).append(Run(**row))
    if 0 not in by_kind:
        return pa.RecordBatch.from_pylist([], MINED)
    phrases, counts, continuations = counted = merge_runs(by_kind.pop(0), spec)
    keys, kinds = encode_keys(phrases, token_bytes_for(spec.vocab_size)), np.zeros(len(counts), np.int8)
    for kind, runs in sorted(by_kind.items(), reverse=True):  # an entity that is a term too is an entity
        kinds[named(counted, runs)] = kind
    encoded = encode_continuations(continuations) if continuations else pa.nulls(len(counts), pa.binary())
    merged = batch_of(MINED, key=keys, count=counts, kind=kinds, continuations=encoded)
    return merged if phrases.shape[1] in spec.orders else merged.filter(kinds > 0)


def _count(mined: Written, context: Context) -> dict[str, Any]:
    phrases, min_count = mined.totals["rows"], context.config.mine.min_count
    if phrases == 0:
        raise Error(
            f"No token occurs {min_count} times, so the table would be empty. Add text, or lower mine.min_count."
        )
    return {"phrases": phrases}


STAGE = Stage(
    name="mine",
    version=1,
    inputs=("select",),
    gathers=lambda stage: stage.output.schema is NAMES,  # the miners
    settings=("mine",),
    steps=("counting up to trigrams", _COUNTING),
    run=_run,
    output=Parquet(MINED, _count),
)
