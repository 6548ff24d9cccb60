"""Every document, the held-out ones too → numbered passages, each with its origin."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.config import Config
from gramtable_pipeline.passages.cutting import Cutter
from gramtable_pipeline.passages.languages import languages_of
from gramtable_pipeline.schemas import PASSAGES
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import cached, number_runs, slices, where
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.batching import in_batches
from gramtable_pipeline.stages.origins import origins_of
from gramtable_pipeline.stages.records import record_bytes, write_records
from gramtable_pipeline.stages.select import check_not_empty
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_pipeline.writing.work import Output
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.manifest import Store
from gramtable_schemas.passages import PASSAGE_TOKENS, Origin, PassageRecord, decode_passage, encode_passage

MOST_CHANGES = 100_000  # of documents or passages that come to the driver. With more, an update goes over all of them.

_ORDER = ("source", "piece", "hash", "document")  # sources first, so that those under a folder are consecutive
_UNNUMBERED = PASSAGES.remove(0)
_FIRSTS = pa.schema(map(PASSAGES.field, ("document", "id", "place", "places")))
_NUMBERING = "numbering passages"
_BYTES_PER_TASK, _BYTES_PER_CALL = 32 << 20, 2 << 20  # of text
_DOCUMENTS_PER_TASK = 8 << 20
_SAMPLED_FOR_LANGUAGES = 500


def _run(context: Context) -> DataFrame:
    """Cuts the documents that the last build has not cut with the same origin. All passages are then shuffled once."""
    build, ingested = context.build, context.counts("ingest")
    partitions = context.sizing.partitions(ingested["bytes"], _BYTES_PER_TASK)
    origins = origins_of(context, "file", "title", "lead", "page")
    key = F.md5(F.to_json(F.struct("*", F.lit(context.cache_key)), {"ignoreNullFields": "true"}))
    new = origins = cached(origins.withColumn("document", key).dropDuplicates(["document"]))
    texts, earlier = context.read("ingest", "hash", "text"), context.earlier[:1]
    known = cached(first_passages(build, earlier).select("document", "places"))
    if earlier:
        new = origins.join(known.hint("merge"), "document", "left_anti")
        if len(few := new.select("hash").take(MOST_CHANGES + 1)) <= MOST_CHANGES:
            hashes = pa.array([bytes(row[0]) for row in few], pa.binary())
            texts = where(texts, lambda rows: pc.is_in(rows["hash"], hashes))
    texts = texts.repartition(partitions, "hash").dropDuplicates(["hash"])
    cut = cached(_cut(texts.join(new.repartition(partitions, "hash").hint("merge"), "hash"), context))
    sizes = cut.where(F.col("place") == 0).select(*known.columns).union(known)
    documents = origins.select(*_ORDER).join(sizes.hint("merge"), "document")
    ranges = context.sizing.partitions(ingested["documents"], _DOCUMENTS_PER_TASK)
    firsts = number_runs(documents, "first", F.col("places"), ranges, *map(F.col, _ORDER)).select("document", "first")
    context.activity.begin(_NUMBERING)
    passages = cut.union(build.read(earlier, _UNNUMBERED)).repartition(partitions, "document")
    passages = passages.join(firsts.repartition(partitions, "document").hint("shuffle_hash"), "document")
    return passages.withColumn("id", F.col("first") + F.col("place")).select(*PASSAGES.names)


def first_passages(build: Build, outputs: list[Output]) -> DataFrame:
    """Reads a row for each document of this stage's outputs: its first passage's `id`, and its number of `places`."""
    return where(build.read(outputs, _FIRSTS), lambda rows: pc.equal(rows["place"], 0))


def _cut(documents: DataFrame, context: Context) -> DataFrame:
    """Tokenizes the texts itself, so that an edit need not wait for the whole corpus to be tokenized."""
    vocabulary, room = context.vocabulary, _room(context.config)

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
        for rows in (rows for batch in batches for rows in slices(batch, "text", _BYTES_PER_CALL)):
            streams = vocabulary.encode(rows["text"].to_pylist())
            for row, document in enumerate(rows.drop_columns("text").to_pylist()):
                if (streams.run(row) != BOUNDARY).any():
                    own = list(_passages_of(streams.run(row)[:-1], document, vocabulary, room))
                    yield from (passage | {"document": document["document"], "places": len(own)} for passage in own)

    return map_batches(documents, lambda batches: in_batches(cut(batches), _UNNUMBERED), _UNNUMBERED)


def _room(config: Config) -> int:
    return config.states.chunk_tokens if config.kind == "states" else PASSAGE_TOKENS


def _passages_of(
    tokens: Array, document: dict[str, Any], vocabulary: Vocabulary, room: int
) -> Iterator[dict[str, Any]]:
    state = {name: document[name] for name in ("lead", "page", "is_code")}
    cuts = Cutter(
        tokens, vocabulary.spellings(), lambda text: vocabulary.encode([text]).values[:-1], room=room, **state
    )
    for place, (own, sentences, section, page) in enumerate(cuts):
        labels = section, page, document["url"] or None, "" if place else document["description"], place
        passage = PassageRecord(own, sentences, Origin(document["source"], document["id"], document["title"], *labels))
        yield {"place": place, "length": len(own), "record": encode_passage(passage, vocabulary.info.vocab_size)}


def records_in(rows: pa.RecordBatch | pa.Table, vocabulary: Vocabulary) -> list[PassageRecord]:
    return [decode_passage(record, vocabulary.info.vocab_size) for record in rows["record"].to_pylist()]


def _tally(passages: pa.RecordBatch) -> dict[str, int]:
    return record_bytes(passages) | {"tokens": passages["length"].to_numpy().sum()}


def _count(passages: Written, context: Context) -> dict[str, Any]:
    count, size, tokens = (passages.totals[name] for name in ("rows", "bytes", "tokens"))
    check_not_empty(tokens)
    step, vocabulary = 1 + count // _SAMPLED_FOR_LANGUAGES, context.vocabulary
    sample = to_arrow(where(passages.read(), lambda rows: rows["id"].to_numpy() % step == 0), PASSAGES).sort_by("id")
    languages = languages_of([record.rendered(vocabulary.spellings()) for record in records_in(sample, vocabulary)])
    return {"passages": count, "tokens": tokens, "layout": {"records": count, "bytes": size, "languages": languages}}


def _stores(passages: DataFrame, counts: dict[str, Any], folder: Location) -> dict[str, Store]:
    return {"passages": write_records(passages.select("id", "record"), counts["layout"], folder, "passages")}


STAGE = Stage(
    name="passages",
    version=7,
    inputs=("ingest",),
    cache_key=lambda build: (build.vocabulary.info.fingerprint, _room(build.config)),
    enabled=lambda config: config.recall.enabled,
    steps=("cutting passages", _NUMBERING),
    run=_run,
    output=Parquet(PASSAGES, _count, _tally),
    stores=_stores,
)
