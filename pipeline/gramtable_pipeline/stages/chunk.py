"""Counted documents → numbered chunks of tokens, and the keys that find them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.pretrained.encoder import key_vectors, load_encoder
from gramtable.pretrained.tokenizer import start_tokens
from gramtable_pipeline.config import StatesConfig
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.frames import Sizing, batch_of, cells, map_batches, number_rows, ragged
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.stages import CHUNKS, KEYS
from gramtable_schemas.states import decode_chunk, encode_chunk

_PIECES = pa.schema([("hash", pa.binary()), ("first", pa.int64()), ("length", pa.int64()), ("chunk", pa.binary())])
_TOKENS_PER_TASK = 4 << 20
_CHUNKS_PER_TASK = 1000


def chunk(documents: DataFrame, size: int, vocabulary: Vocabulary, tokens: int, sizing: Sizing) -> DataFrame:
    """No chunk crosses a document's end. Each begins with the tokenizer's start tokens, if it has any."""

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tokenizer = vocabulary.tokenizer()
        start = start_tokens(tokenizer)
        for batch in batches:
            streams, rows = ragged(batch["tokens"]), []
            for place, name in enumerate(batch["hash"].to_pylist()):
                stream = streams.run(place).view("<i4")
                stream = stream[stream != BOUNDARY]
                for first in range(0, len(stream), size):
                    own = stream[first : first + size].tolist()
                    record = encode_chunk(np.array(start + own), tokenizer.decode(own, skip_special_tokens=False))
                    rows.append({"hash": name, "first": first, "length": len(own), "chunk": record})
            yield pa.RecordBatch.from_pylist(rows, _PIECES)

    pieces = map_batches(documents.select("hash", "tokens"), cut, _PIECES)
    partitions = sizing.partitions(tokens, _TOKENS_PER_TASK)
    return number_rows(pieces, "id", partitions, F.col("hash"), F.col("first")).select(*CHUNKS.names)


def count_chunks(chunks: DataFrame) -> dict[str, Any]:
    count, tokens = chunks.agg(F.count("*"), F.sum("length")).collect()[0]
    return {"chunks": count, "tokens": tokens}


def keys(
    chunks: DataFrame, config: StatesConfig, encoder: str, vocabulary: Vocabulary, count: int, sizing: Sizing
) -> DataFrame:
    """One for the whole chunk, and one for each window of it. A question is usually about one sentence, and an
    encoder may read only a chunk's start."""

    def encode(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        model, size = load_encoder(encoder).to(gpus.granted()), config.key_tokens
        for row in (row for batch in batches for row in batch.to_pylist()):
            tokens, text = decode_chunk(row["chunk"])
            firsts = range(0, len(tokens), size) if 0 < size < len(tokens) else ()
            windows = [list(tokens[min(first, len(tokens) - size) :][:size]) for first in firsts]
            vectors = key_vectors(model, [text, *vocabulary.tokenizer().decode_batch(windows)]).astype("<f4")
            places = np.arange(len(vectors))
            yield batch_of(KEYS, id=np.full(len(vectors), row["id"]), place=places, row=cells(vectors.view(np.uint8)))

    tasks = gpus.tasks_for(chunks.sparkSession, sizing.partitions(count, _CHUNKS_PER_TASK))
    return map_batches(chunks.repartition(tasks), encode, KEYS)


def count_keys(keys: DataFrame) -> dict[str, Any]:
    count, last, row_bytes = keys.agg(F.count("*"), F.max("place"), F.max(F.length("row"))).collect()[0]
    return {"keys": count, "layout": {"per_chunk": last + 1, "dim": row_bytes // 4}}
