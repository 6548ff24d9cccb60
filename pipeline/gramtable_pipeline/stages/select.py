"""All sources' token streams → each distinct document once, with its role: counted, or held out."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.mining.shingles import ShingleSet, shingles
from gramtable_pipeline.schemas import SELECTED
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, cached, token_stream, where
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.batching import token_chunks
from gramtable_pipeline.stages.origins import origins_of
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Input, Stage, summed
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import HeldOutDocument, passages
from gramtable_schemas.keys import BOUNDARY

_TOKENS_PER_TASK = 16 << 20
_HELD_OUT_TOKENS = 4096  # of each document: calibration reads no further
_REPEATED_SHARE = 0.5
_DEDUPLICATING = "dropping duplicates"
_HITS = pa.schema([("shingle", pa.int64())])


def _select(context: Context) -> DataFrame:
    tokens, sizing = context.counts("tokenize")["tokens"], context.sizing
    check_not_empty(tokens)
    documents, role = where(context.read("tokenize"), _has_tokens), F.lit("counted")
    if last := _last_held_out(context):

        def is_held_out(rows: pa.RecordBatch) -> pa.Array:
            return pc.less_equal(rows["hash"], last)

        corpus = where(documents, lambda rows: pc.invert(is_held_out(rows)))
        is_repeat = F.col("hash").isin(_repeating(_openings(where(documents, is_held_out)), corpus))
        role = F.when(is_repeat, "repeats_corpus").when(F.col("hash") <= F.lit(last), "held_out").otherwise(role)
    context.activity.begin(_DEDUPLICATING)
    distinct = documents.repartition(sizing.partitions(tokens, _TOKENS_PER_TASK), "hash").dropDuplicates(["hash"])
    return distinct.withColumn("role", role)


def check_not_empty(tokens: int) -> None:
    if tokens == 0:
        raise Error("The corpus is empty: the input has no document with any text. Check the files given to --input.")


def _has_tokens(rows: pa.RecordBatch) -> pa.Array:
    return pc.greater(rows["length"], 0)


def _last_held_out(context: Context) -> bytes | None:
    """Returns the highest hash of those that are held out, which are the lowest."""
    if (config := context.config.ingest).held_out == 0:
        return None
    hashes = cached(where(context.read("tokenize", "hash", "length"), _has_tokens).select("hash").distinct())
    if (size := config.documents_held_out(documents := hashes.count())) >= documents:
        raise Error(f"ingest.held_out={config.held_out} leaves none of the {documents} documents to count. Lower it.")
    return bytes(hashes.orderBy("hash").limit(size).collect()[-1][0]) if size else None


def _openings(documents: DataFrame) -> dict[bytes, Array]:
    """Collects the start of each document as a token stream, in the order of their hashes."""
    rows = documents.select("hash", F.substring("tokens", 1, 4 * _HELD_OUT_TOKENS)).distinct().collect()
    return {bytes(key): np.append(np.frombuffer(tokens, "<i4"), BOUNDARY) for key, tokens in sorted(rows)}


def _repeating(held_out: dict[bytes, Array], corpus: DataFrame) -> list[bytes]:
    """Finds the held-out documents that nearly copy counted ones.

    Calibrating on them would teach the gates to trust the table too much.
    """
    own = {key: shingles(stream) for key, stream in held_out.items()}
    wanted = corpus.sparkSession.sparkContext.broadcast(np.concatenate(list(own.values())))

    def scan(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        sought = ShingleSet(wanted.value)
        for chunk, _ in token_chunks(batches):
            yield batch_of(_HITS, shingle=sought.found_in(chunk).view(np.int64))

    hits = to_arrow(map_batches(corpus, scan, _HITS).distinct(), _HITS)["shingle"].to_numpy()
    found = set(hits.view(np.uint64).tolist())
    shared = {key: sum(shingle in found for shingle in hashes.tolist()) for key, hashes in own.items()}
    return [key for key, hashes in own.items() if shared[key] > _REPEATED_SHARE * len(hashes)]


def counted_documents(context: Context) -> DataFrame:
    """Reads the documents that are not held out, for a stage that has select among its inputs."""
    return where(context.read("select"), _is_counted)


def uncounted_documents(context: Context, *columns: str) -> DataFrame:
    return where(context.read("select", "role", *columns), lambda rows: pc.invert(_is_counted(rows)))


def _is_counted(selected: pa.RecordBatch) -> pa.Array:
    return pc.equal(selected["role"], "counted")


def corpus_counts(done: dict[str, Input]) -> dict[str, Any]:
    """Returns what a manifest says of the corpus."""
    counts = {name: summed(done[name].outputs) for name in ("ingest", "select")}
    del counts["select"]["token_counts"]
    return counts


def held_out_of(context: Context) -> tuple[Array, list[HeldOutDocument]]:
    """Returns the held-out text, and every document that was not counted, for a stage that reads ingest and select."""
    counts = context.counts("select")
    if not counts["held_out"] + counts["held_out_but_repeating_the_corpus"]:
        return np.empty(0, "<i4"), []
    uncounted = uncounted_documents(context, "hash", "tokens")
    openings = _openings(uncounted.where(F.col("role") == "held_out"))
    hashes = F.broadcast(uncounted_documents(context, "hash").select("hash"))
    origins = origins_of(context).select("hash", "source", "id", "title").join(hashes, "hash").collect()
    documents = [
        HeldOutDocument(source, name, title, len(passages(openings[bytes(key)])) if bytes(key) in openings else 0)
        for key, source, name, title in sorted(origins)
    ]
    return np.concatenate([np.empty(0, "<i4"), *openings.values()]), documents


def _tally(selected: pa.RecordBatch) -> dict[str, int]:
    tokens = selected["length"].filter(_is_counted(selected)).to_numpy().sum()
    by_class = np.bincount(token_stream(selected["tokens"]).astype(np.uint8))
    return {
        "tokens": tokens,
        **Counter(selected["role"].to_pylist()),
        **{str(n): own for n, own in enumerate(by_class)},
    }


def _count(selected: Written, context: Context) -> dict[str, Any]:
    totals = selected.totals
    return {
        "documents": totals["counted"],
        "tokens": totals["tokens"],
        "duplicates": context.counts("tokenize")["documents"] - totals["rows"],
        "held_out": totals["held_out"],
        "held_out_but_repeating_the_corpus": totals["repeats_corpus"],
        "token_counts": [totals[str(low_byte)] for low_byte in range(256)],  # by the low byte of their IDs
    }


STAGE = Stage(
    name="select",
    version=2,
    inputs=("tokenize",),
    settings=("ingest.held_out",),
    steps=("choosing documents to hold out", _DEDUPLICATING),
    run=_select,
    output=Parquet(SELECTED, _count, _tally),
)
