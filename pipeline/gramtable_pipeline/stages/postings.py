"""Passages → for each term, the passages that hold it and how often."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.ml.feature import StopWordsRemover
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.retrieval.inverting import Inverter, merge, renumber, split
from gramtable.storage.locations import Location
from gramtable_pipeline.schemas import CELLS, POSTINGS
from gramtable_pipeline.spark.chains import map_batches, union
from gramtable_pipeline.spark.frames import batch_of, map_groups, slices, where
from gramtable_pipeline.stages.passages import MOST_CHANGES, first_passages, records_in
from gramtable_pipeline.stages.records import record_bytes, write_records
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_pipeline.writing.files import write_file
from gramtable_pipeline.writing.work import Output
from gramtable_schemas.arrays import Array, Ragged, ranges
from gramtable_schemas.manifest import Store
from gramtable_schemas.postings import Postings, buckets_for, decode_buckets, encode_buckets
from gramtable_schemas.words import SNOWBALL, Analyzer

_BYTES_PER_TASK = 32 << 20  # of passages
_BYTES_PER_CALL = 4 << 20
_INDEXED = "_passages"  # a file with the fingerprint of the passages
_STOP_WORD_LISTS = {  # that Spark has, which are Snowball's
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
}


def _buckets(context: Context) -> int:
    return buckets_for(context.counts("passages")["tokens"])


def _languages(context: Context) -> list[str]:
    return list(context.config.recall.languages or context.counts("passages")["layout"]["languages"])


@lru_cache(maxsize=1)
def _inverter(languages: tuple[str, ...], vocabulary: Vocabulary) -> Inverter:
    """A worker keeps the words that it has analysed for its next task."""
    return Inverter(Analyzer(languages), vocabulary.spellings())


class _Change(NamedTuple):
    """How the passages differ from those of some earlier `postings`, which `indexed` so many."""

    postings: Output
    indexed: int
    removed: Array  # numbers, ascending
    added: Array


def _change(context: Context) -> _Change | None:
    """Compares the passages with those that were last indexed, if these are still there and little has changed."""
    build, postings = context.build, next(iter(context.earlier), None)
    if not postings or postings.counts["layout"]["languages"] != _languages(context):
        return None
    note = postings.path / _INDEXED
    if not (indexed := note.exists() and build.work.finished("passages", note.read_bytes().decode(errors="replace"))):
        return None
    old, new = (first_passages(build, outputs) for outputs in ([indexed], context.inputs["passages"].outputs))
    both = old.withColumn("is_new", F.lit(False)).union(new.withColumn("is_new", F.lit(True)))
    alone = both.groupBy("document").agg(F.count("*").alias("times"), *map(F.max, ("id", "places", "is_new")))
    rows = sorted(row[2:] for row in alone.where(F.col("times") == 1).take(MOST_CHANGES + 1))
    firsts, sizes, is_new = np.array(rows, np.int64).reshape(-1, 3).T
    if sizes.sum() > MOST_CHANGES:
        return None
    removed, added = (ranges(firsts[is_new == side], sizes[is_new == side]) for side in (False, True))
    return _Change(postings, indexed.counts["passages"], removed, added)


def _invert(context: Context) -> DataFrame:
    """Shuffles sorted runs of postings as cells, one for each range of buckets, and merges each range in one task.

    After a small change, only the new passages are analysed. The other runs are the earlier postings, renumbered.
    """
    vocabulary, buckets, languages = context.vocabulary, _buckets(context), _languages(context)
    layout, change = context.counts("passages")["layout"], _change(context)
    tasks = context.sizing.partitions(layout["bytes"], _BYTES_PER_TASK)

    def in_cells(rows: DataFrame, run_of: Callable[[pa.RecordBatch], Postings]) -> DataFrame:
        def send(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for own in (own for batch in batches for own in slices(batch, "record", _BYTES_PER_CALL)):
                runs = {n: run.to_bytes() for n, run in enumerate(split(run_of(own), buckets, tasks)) if len(run.terms)}
                yield batch_of(CELLS, bucket=list(runs), cell=Ragged.of_bytes(list(runs.values())))

        return map_batches(rows, send, CELLS)

    def analyse(rows: pa.RecordBatch) -> Postings:
        return _inverter(tuple(languages), vocabulary).run_of(records_in(rows, vocabulary), rows["id"].to_numpy())

    def reuse(rows: pa.RecordBatch) -> Postings:
        assert change
        return merge(
            [renumber(decode_buckets(rows["record"].to_pylist(), change.indexed), change.removed, change.added)]
        )

    def encode(cells: pa.Table) -> pa.RecordBatch:
        runs = [Postings.from_bytes(np.frombuffer(cell.as_buffer(), np.uint8)) for cell in cells["cell"]]
        ids, records = encode_buckets(merge(runs), buckets, layout["records"])
        return batch_of(POSTINGS, id=ids, record=records)

    passages = context.read("passages", "id", "record", tasks=min(tasks, 4 * context.sizing.cores))
    if change:
        added = where(passages, lambda rows: np.isin(rows["id"].to_numpy(), change.added))
        cells = union(in_cells(added, analyse), in_cells(context.build.read([change.postings], POSTINGS), reuse))
    else:
        cells = in_cells(passages, analyse)
    return map_groups(cells, tasks, ["bucket"], encode, POSTINGS)


def _count(postings: Written, context: Context) -> dict[str, Any]:
    write_file(context.folder / _INDEXED, context.inputs["passages"].outputs[0].fingerprint.encode())
    size, languages = postings.totals["bytes"], _languages(context)
    names = (_STOP_WORD_LISTS[language] for language in languages if language in _STOP_WORD_LISTS)
    stop_words = " ".join(word for name in names for word in StopWordsRemover.loadDefaultStopWords(name))
    layout = {"records": _buckets(context), "bytes": size, "languages": languages, "stop_words": stop_words}
    return {"bytes": size, "layout": layout}


def _stores(postings: DataFrame, counts: dict[str, Any], folder: Location) -> dict[str, Store]:
    return {"postings": write_records(postings, counts["layout"], folder, "postings")}


STAGE = Stage(
    name="postings",
    version=5,
    inputs=("passages",),
    settings=("recall.languages",),
    external=lambda _: SNOWBALL,
    cache_key=lambda _: (),
    enabled=lambda config: config.recall.enabled,
    steps=("indexing words",),
    run=_invert,
    output=Parquet(POSTINGS, _count, record_bytes),
    stores=_stores,
)
