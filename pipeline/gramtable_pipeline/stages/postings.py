"""Passages → for each term, the passages that hold it and how often."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.feature import StopWordsRemover
from pyspark.sql import DataFrame

from gramtable.retrieval.inverting import Inverter, merge, split
from gramtable.storage.locations import Location
from gramtable_pipeline.schemas import CELLS, POSTINGS
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, map_groups, slices
from gramtable_pipeline.stages.passages import records_in
from gramtable_pipeline.stages.records import record_bytes, write_records
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.arrays import Ragged
from gramtable_schemas.manifest import Store
from gramtable_schemas.postings import Postings, buckets_for, encode_buckets
from gramtable_schemas.words import SNOWBALL, Analyzer

_BYTES_PER_TASK = 32 << 20  # of passages
_BYTES_PER_CALL = 4 << 20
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


def _invert(context: Context) -> DataFrame:
    """Shuffles sorted runs of postings as cells, one for each range of buckets, and merges each range in one task."""
    vocabulary, buckets, languages = context.vocabulary, _buckets(context), _languages(context)
    layout = context.counts("passages")["layout"]
    tasks = context.sizing.partitions(layout["bytes"], _BYTES_PER_TASK)

    def invert(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        inverter = _inverter(tuple(languages), vocabulary)
        for rows in (rows for batch in batches for rows in slices(batch, "record", _BYTES_PER_CALL)):
            runs = split(inverter.run_of(records_in(rows, vocabulary), rows["id"].to_numpy()), buckets, tasks)
            filled = [bucket for bucket, run in enumerate(runs) if len(run.terms)]
            yield batch_of(CELLS, bucket=filled, cell=Ragged.of_bytes([runs[bucket].to_bytes() for bucket in filled]))

    def encode(cells: pa.Table) -> pa.RecordBatch:
        runs = [Postings.from_bytes(np.frombuffer(cell.as_buffer(), np.uint8)) for cell in cells["cell"]]
        ids, records = encode_buckets(merge(runs), buckets, layout["records"])
        return batch_of(POSTINGS, id=ids, record=records)

    cells = map_batches(
        context.read("passages", "id", "record", tasks=min(tasks, 4 * context.sizing.cores)), invert, CELLS
    )
    return map_groups(cells, tasks, ["bucket"], encode, POSTINGS)


def _count(postings: Written, context: Context) -> dict[str, Any]:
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
    enabled=lambda config: config.recall.enabled,
    steps=("indexing words",),
    run=_invert,
    output=Parquet(POSTINGS, _count, record_bytes),
    stores=_stores,
)
