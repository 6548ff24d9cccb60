"""One source's documents → token streams."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.spark.frames import Sizing, batch_of, map_batches, slices
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.arrays import Ragged, offsets_of
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.stages import TOKENIZED

_BYTES_PER_TASK = 64 << 20
_BYTES_PER_CALL = 2 << 20  # the tokenizer's results take about 100 bytes a token


def tokenize(ingested: DataFrame, vocabulary: Vocabulary, text_bytes: int, sizing: Sizing) -> DataFrame:
    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in (rows for batch in batches for rows in slices(batch, "text", _BYTES_PER_CALL)):
            stream, offsets = vocabulary.encode(rows["text"].to_pylist())
            lengths = np.diff(offsets_of(stream != BOUNDARY)[offsets])
            tokens = Ragged(stream.view(np.uint8), offsets * stream.itemsize)
            yield batch_of(TOKENIZED, hash=rows["hash"], length=lengths, tokens=tokens)

    documents = ingested.where(F.col("hash").isNotNull()).select("hash", "text")
    return map_batches(documents.repartition(sizing.partitions(text_bytes, _BYTES_PER_TASK), "hash"), encode, TOKENIZED)


def count_tokenized(tokenized: DataFrame) -> dict[str, Any]:
    documents, tokens = tokenized.agg(F.count("*"), F.sum("length")).collect()[0]
    return {"documents": documents, "tokens": tokens or 0}
