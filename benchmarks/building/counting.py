"""Counts a corpus's 2- and 3-grams with the production miner and with its peers, from tokens on disk."""

from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokengrams
from pyspark.ml.feature import NGram
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.building.common import MIN_COUNT, built, race, summary
from gramtable_pipeline.mining.ngrams import NgramSpec
from gramtable_pipeline.schemas import SELECTED
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, token_stream
from gramtable_pipeline.stages.mine import mine
from gramtable_schemas.arrays import offsets_of
from gramtable_schemas.held_out import passages

ORDERS = range(2, 4)
WORDS = pa.schema([("words", pa.list_(pa.string()))])
# It is given each token's two successors in columns, which spares it a window function.
QUERY = f"""
    select count(*), sum(n), sum(n * n) from (
        select count(*) as n from flat where a >= 0 and b >= 0 group by (a::bigint << 20) | b
        union all
        select count(*) from flat where a >= 0 and b >= 0 and c >= 0 group by (a::bigint << 40) | (b::bigint << 20) | c
    ) where n >= {MIN_COUNT}
"""


def as_words(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """`NGram` takes lists of strings."""
    for batch in batches:
        pieces = passages(token_stream(batch["tokens"]))
        offsets = offsets_of(np.array([len(piece) for piece in pieces]))
        yield batch_of(
            WORDS, words=pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(pieces)).cast(pa.string()))
        )


def spark_ml(words: DataFrame) -> DataFrame:
    for order in ORDERS:
        words = NGram(n=order, inputCol="words", outputCol=f"grams{order}").transform(words)
    grams = words.select(F.explode(F.concat(*(f"grams{order}" for order in ORDERS))).alias("gram"))
    return grams.groupBy("gram").count().where(F.col("count") >= MIN_COUNT)


def run(corpus: str, scratch: Path, repeats: int) -> None:
    build, selected = built(corpus, scratch, "select")
    documents, tokens = build.read([selected], SELECTED), selected.counts["tokens"]
    map_batches(documents, as_words, WORDS).write.parquet((scratch / "words").as_uri())
    words = build.spark.read.parquet((scratch / "words").as_uri())
    stream = token_stream(pq.read_table(selected.path)["tokens"])
    pq.write_table(
        pa.table({"a": stream, "b": np.roll(stream, -1), "c": np.roll(stream, -2)}), scratch / "flat.parquet"
    )
    stream.astype("<u2").tofile(scratch / "tokens.bin")
    duckdb.read_parquet(str(scratch / "flat.parquet")).create_view("flat")

    def miner(with_continuations: bool) -> Callable[[], tuple[int, ...]]:
        spec = NgramSpec(build.vocabulary.info.vocab_size, ORDERS, MIN_COUNT, with_continuations)
        return lambda: summary(mine(documents, spec, tokens, build.sizing))

    def suffix_array() -> None:
        tokengrams.InMemoryIndex.from_token_file(str(scratch / "tokens.bin"), vocab=1 << 16)

    contenders: dict[str, Callable[[], object]] = {
        "Spark ML NGram + groupBy": lambda: summary(spark_ml(words)),
        "gramtable, counts only": miner(False),
        "gramtable, with continuations": miner(True),
        "DuckDB": lambda: duckdb.sql(QUERY).fetchall()[0],
        "tokengrams, its suffix array alone": suffix_array,
    }
    race(contenders, repeats)
