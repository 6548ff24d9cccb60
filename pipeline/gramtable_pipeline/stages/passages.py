"""Every document, the held-out ones too → numbered passages, each with its origin."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.config import Config
from gramtable_pipeline.passages.cutting import Cutter
from gramtable_pipeline.passages.languages import languages_of
from gramtable_pipeline.schemas import PASSAGES
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import cached, number_rows, ragged, where
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.batching import in_batches
from gramtable_pipeline.stages.origins import origins_of
from gramtable_pipeline.stages.records import record_bytes, write_records
from gramtable_pipeline.stages.select import tokenized_documents
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.arrays import Array
from gramtable_schemas.manifest import Store
from gramtable_schemas.passages import PASSAGE_TOKENS, Origin, PassageRecord, decode_passage, encode_passage

_ORDER = ("source", "piece", "hash", "place", "record")  # sources first, so that those under a folder are consecutive
_UNNUMBERED = pa.schema([("source", pa.string()), ("piece", pa.int64()), ("hash", pa.binary()), *PASSAGES.remove(0)])
_CUT = ("place", "length", "record")
_NUMBERING = "numbering passages"
_TOKENS_PER_TASK = 8 << 20
_SAMPLED_FOR_LANGUAGES = 500


def _cut(context: Context) -> DataFrame:
    """Cuts the documents, but for those that an earlier build has cut with the same origin."""
    vocabulary, room = context.vocabulary, _room(context.config)

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
        for batch in batches:
            streams = ragged(batch["tokens"])
            for row, own in enumerate(batch.drop_columns("tokens").to_pylist()):
                passages = own.get("known") or _passages_of(streams.run(row).view("<i4")[:-1], own, vocabulary, room)
                yield from (own | passage for passage in passages)

    partitions = context.sizing.partitions(context.counts("tokenize")["tokens"], _TOKENS_PER_TASK)
    documents = tokenized_documents(context).select("hash", "tokens").repartition(partitions, "hash")
    origins = origins_of(context, "file", "title", "lead", "page")
    origins = origins.withColumn("document", F.md5(F.to_json(F.struct("*"))))
    if known := context.cached("document", *_CUT):
        known = known.groupBy("document").agg(F.collect_set(F.struct(*_CUT)).alias("known"))
        origins = origins.join(known.hint("merge"), "document", "left")
    documents = documents.dropDuplicates(["hash"]).join(origins.repartition(partitions, "hash").hint("merge"), "hash")
    unnumbered = map_batches(documents, lambda batches: in_batches(cut(batches), _UNNUMBERED), _UNNUMBERED)
    numbered = number_rows(cached(unnumbered) if partitions > 1 else unnumbered, "id", partitions, *map(F.col, _ORDER))
    context.activity.begin(_NUMBERING)
    return numbered.select(*PASSAGES.names)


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
    step, vocabulary = 1 + count // _SAMPLED_FOR_LANGUAGES, context.vocabulary
    sample = to_arrow(where(passages.read(), lambda rows: rows["id"].to_numpy() % step == 0), PASSAGES).sort_by("id")
    languages = languages_of([record.rendered(vocabulary.spellings()) for record in records_in(sample, vocabulary)])
    return {"passages": count, "tokens": tokens, "layout": {"records": count, "bytes": size, "languages": languages}}


def _stores(passages: DataFrame, counts: dict[str, Any], folder: Location) -> dict[str, Store]:
    return {"passages": write_records(passages.select("id", "record"), counts["layout"], folder, "passages")}


STAGE = Stage(
    name="passages",
    version=6,
    inputs=("ingest", "tokenize"),
    cache_key=lambda build: (build.vocabulary.info.fingerprint, _room(build.config)),
    enabled=lambda config: config.recall.enabled,
    steps=("cutting passages", _NUMBERING),
    run=_cut,
    output=Parquet(PASSAGES, _count, _tally),
    stores=_stores,
)
