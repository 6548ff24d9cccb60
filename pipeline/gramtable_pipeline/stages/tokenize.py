"""One source's documents → token streams."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from gramtable_pipeline.schemas import TOKENIZED
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, slices, where
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_schemas.arrays import Ragged
from gramtable_schemas.keys import BOUNDARY

_BYTES_PER_TASK = 64 << 20
_BYTES_PER_CALL = 2 << 20  # the tokenizer's results take about 100 bytes a token


def _tokenize(context: Context) -> DataFrame:
    vocabulary = context.vocabulary

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in (rows for batch in batches for rows in slices(batch, "text", _BYTES_PER_CALL)):
            stream, offsets = vocabulary.encode(rows["text"].to_pylist())
            lengths = np.diff(offsets - np.flatnonzero(stream == BOUNDARY).searchsorted(offsets))
            tokens = Ragged(stream.view(np.uint8), offsets * stream.itemsize)
            yield batch_of(TOKENIZED, hash=rows["hash"], length=lengths, tokens=tokens)

    tasks = context.sizing.partitions(context.counts("ingest")["bytes"], _BYTES_PER_TASK)
    records = context.read("ingest", "hash", "text", tasks=tasks)
    return map_batches(where(records, lambda rows: rows["hash"].is_valid()), encode, TOKENIZED)


def _tally(tokenized: pa.RecordBatch) -> dict[str, int]:
    return {"tokens": tokenized["length"].to_numpy().sum()}


def _count(tokenized: Written, _: Context) -> dict[str, Any]:
    return {"documents": tokenized.totals["rows"], "tokens": tokenized.totals["tokens"]}


STAGE = Stage(
    name="tokenize",
    version=2,
    inputs=("ingest",),
    external=lambda build: build.vocabulary.info.fingerprint,
    per_source=True,
    steps=("tokenizing",),
    run=_tokenize,
    output=Parquet(TOKENIZED, _count, _tally),
)
