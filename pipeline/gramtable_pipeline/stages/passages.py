"""Every document, the held-out ones too → numbered passages, each with its origin."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.passages.cutting import Cutter
from gramtable_pipeline.passages.languages import languages_of
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import cached, number_rows, ragged, where
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.batching import in_batches
from gramtable_pipeline.stages.origins import origins_of
from gramtable_pipeline.stages.records import record_bytes, write_records
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary
from gramtable_schemas.arrays import Array
from gramtable_schemas.manifest import Store
from gramtable_schemas.passages import Origin, PassageRecord, decode_passage, encode_passage
from gramtable_schemas.stages import PASSAGES

# Sources come first, so that those under a folder have consecutive numbers.
_ORDER = {"source": pa.string(), "piece": pa.int64(), "hash": pa.binary(), "place": pa.int64()}
_UNNUMBERED = pa.schema({**_ORDER, "length": pa.int64(), "record": pa.binary()})
_NUMBERING = "numbering passages"
_TOKENS_PER_TASK = 8 << 20
_SAMPLED_FOR_LANGUAGES = 500


def _cut(context: Context) -> DataFrame:
    vocabulary = context.vocabulary

    def tokenize(text: str) -> Array:
        return vocabulary.encode([text]).values[:-1]

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
        spellings, vocab_size = vocabulary.spellings(), vocabulary.info.vocab_size
        for batch in batches:
            streams = ragged(batch["tokens"])
            for row, own in enumerate(batch.drop_columns("tokens").to_pylist()):
                state = {name: own[name] for name in ("lead", "page", "is_code")}
                cuts = Cutter(streams.run(row).view("<i4")[:-1], spellings, tokenize, **state)
                for place, (tokens, sentences, section, page) in enumerate(cuts):
                    labels = section, page, own["url"] or None, "" if place else own["description"], place
                    passage = PassageRecord(tokens, sentences, Origin(own["source"], own["id"], own["title"], *labels))
                    yield own | {"place": place, "length": len(tokens), "record": encode_passage(passage, vocab_size)}

    partitions = context.sizing.partitions(context.counts("select")["tokens"], _TOKENS_PER_TASK)
    origins = origins_of(context, "file", "title", "lead", "page").hint("merge")
    documents = context.read("select", "hash", "tokens").join(origins, "hash").repartition(partitions, "hash")
    unnumbered = cached(map_batches(documents, lambda batches: in_batches(cut(batches), _UNNUMBERED), _UNNUMBERED))
    numbered = number_rows(unnumbered, "id", partitions, *map(F.col, _ORDER), F.col("record"))
    context.activity.begin(_NUMBERING)
    return numbered.select(*PASSAGES.names)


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
    return {"passages": write_records(passages.drop("length"), counts["layout"], folder, "passages")}


STAGE = Stage(
    name="passages",
    version=5,
    inputs=("ingest", "select"),
    enabled=lambda config: config.recall.enabled,
    steps=("cutting passages", _NUMBERING),
    run=_cut,
    output=Parquet(PASSAGES, _count, _tally),
    stores=_stores,
)
