"""Counted documents → how often text touches each row of a hashed matrix, and how many n-grams collide."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.schemas import GRAMS, HOT_ROWS, TOUCHES
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, number_rows, slices, token_stream
from gramtable_pipeline.stages.select import counted_documents
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_schemas.hashing import Hashing
from gramtable_schemas.keys import BOUNDARY

_BYTES_PER_CALL = 8 << 20
_TOKENS_PER_TASK = 1 << 20
_ROWS_PER_TASK = 4 << 20


def stages(hashing: Hashing, most_rows: int) -> list[Stage[Any]]:
    """Declares the three stages of a profile. They depend on the matrix, which no setting describes."""
    return [
        Stage(
            name="grams",
            version=1,
            inputs=("select",),
            external=lambda _: hashing,
            run=partial(_grams, hashing),
            output=Parquet(GRAMS, partial(_count_grams, hashing)),
        ),
        Stage(
            name="touches",
            version=1,
            inputs=("grams",),
            run=partial(_touches, hashing),
            output=Parquet(TOUCHES, partial(_count_touches, hashing), _lookups),
        ),
        Stage(
            name="hottest",
            version=1,
            inputs=("touches",),
            external=lambda _: most_rows,
            run=partial(_hottest, most_rows),
            output=Parquet(HOT_ROWS, _count_hottest, _lookups),
        ),
    ]


def _grams(hashing: Hashing, context: Context) -> DataFrame:
    """Counts the distinct n-grams of classes, for each order that has a head."""
    documents, vocab_size = counted_documents(context), context.vocabulary.info.vocab_size
    # Digits in an odd base. They tell n-grams apart exactly while they fit 64 bits, and as a hash beyond that.
    digits = np.cumprod([1] + [max(vocab_size, hashing.pad + 1) | 1] * (len(hashing.multipliers) - 1))
    shared = documents.sparkSession.sparkContext.broadcast(hashing)

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in (rows for batch in batches for rows in slices(batch, "tokens", _BYTES_PER_CALL)):
            stream, own = token_stream(rows["tokens"]), shared.value
            windows = own.windows(stream)[stream != BOUNDARY]
            for order in sorted(set(own.orders)):
                names = windows[:, :order] @ digits[:order]
                names, firsts, counts = np.unique(names, return_index=True, return_counts=True)
                mixes = own.mixes(windows[firsts])[:, order - 1]
                yield batch_of(GRAMS, order=np.full(len(names), order), gram=names, mix=mixes, count=counts)

    counted = map_batches(documents, count, GRAMS)
    placed = counted.repartition(
        context.sizing.partitions(context.counts("select")["tokens"], _TOKENS_PER_TASK), "gram"
    )
    return placed.groupBy("order", "gram", "mix").agg(F.sum("count").alias("count"))


def _count_grams(hashing: Hashing, written: Written, _: Context) -> dict[str, Any]:
    """Counts the n-grams and the twins: those that share every row with another, and so look alike to the model."""
    grams, by_order = written.read("order", "mix"), {}
    for order in sorted(set(hashing.orders)):
        rows = [F.pmod("mix", F.lit(size)) for _, size in _heads(hashing, order)]
        alike = grams.where(F.col("order") == order).groupBy(F.xxhash64(*rows)).agg(F.count("*").alias("n"))
        distinct, twins = alike.agg(F.sum("n"), F.sum(F.when(F.col("n") > 1, F.col("n")))).collect()[0]
        by_order[str(order)] = {"ngrams": distinct, "twins": twins or 0}
    return {"ngrams": sum(counts["ngrams"] for counts in by_order.values()), "by_order": by_order}


def _touches(hashing: Hashing, context: Context) -> DataFrame:
    grams, ngrams, sizing = context.read("grams"), context.counts("grams")["ngrams"], context.sizing

    def of_order(order: int) -> DataFrame:
        rows = F.array(*(F.pmod("mix", F.lit(size)) + first for first, size in _heads(hashing, order)))
        return grams.where(F.col("order") == order).withColumn("row", F.explode(rows))

    touched = reduce(lambda a, b: a.union(b), map(of_order, sorted(set(hashing.orders))))
    heads = hashing.orders.count(max(hashing.orders))
    placed = touched.repartition(sizing.partitions(ngrams * heads, _ROWS_PER_TASK), "row")
    return placed.groupBy("row").agg(
        F.min("order").alias("order"),
        F.min("gram").alias("gram"),
        F.count("*").alias("grams"),
        F.sum("count").alias("count"),
    )


def _count_touches(hashing: Hashing, written: Written, context: Context) -> dict[str, Any]:
    """Measures collisions. A row with one n-gram names it, so such rows tell in how many heads each is alone."""
    touches = written.read("order", "gram", "grams")
    alone = touches.where(F.col("grams") == 1).groupBy("order", "gram").agg(F.count("*").alias("heads"))
    spread = alone.groupBy("order", "heads").count().collect()
    collisions = {}
    for order, counts in context.counts("grams")["by_order"].items():
        heads, ngrams = hashing.orders.count(int(order)), counts["ngrams"]
        by_heads = {alone_in: n for own, alone_in, n in spread if own == int(order)}
        collisions[order] = {
            "ngrams": ngrams,
            "in_one_head": 1 - sum(alone_in * n for alone_in, n in by_heads.items()) / (heads * ngrams),
            "in_any_head": 1 - by_heads.get(heads, 0) / ngrams,
            "in_all_heads": 1 - sum(by_heads.values()) / ngrams,
            "indistinguishable": counts["twins"] / ngrams,
        }
    return {"rows_touched": written.totals["rows"], "lookups": written.totals["lookups"], "collisions": collisions}


def _hottest(most: int, context: Context) -> DataFrame:
    """Numbers rows by falling count. Among equals an n-gram's rows stay together, so one block serves all its heads."""
    touches, sizing = context.read("touches"), context.sizing
    rows = least = 0
    for least, n in sorted(context.read("touches", "count").groupBy("count").agg(F.count("*")).collect(), reverse=True):  # noqa: B007
        if (rows := rows + n) >= most:
            break
    order = (F.desc("count"), F.col("order"), F.col("gram"), F.col("row"))
    ranked = number_rows(
        touches.where(F.col("count") >= least), "slot", sizing.partitions(rows, _ROWS_PER_TASK), *order
    )
    return ranked.where(F.col("slot") < most).select(*HOT_ROWS.names)


def _count_hottest(hot: Written, _: Context) -> dict[str, Any]:
    return {"hot_rows": hot.totals["rows"], "hot_lookups": hot.totals["lookups"]}


def _lookups(rows: pa.RecordBatch) -> dict[str, int]:
    return {"lookups": rows["count"].to_numpy().sum()}


def _heads(hashing: Hashing, order: int) -> list[tuple[int, int]]:
    """Lists the first row and the size of each head of an order."""
    heads = [head for head, own in enumerate(hashing.orders) if own == order]
    return [(sum(hashing.sizes[:head]), hashing.sizes[head]) for head in heads]
