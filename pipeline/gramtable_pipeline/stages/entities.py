"""The counted documents → the tokens of their entities and terms, which mine then counts."""

from array import array
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.config import Config, MineConfig
from gramtable_pipeline.entities import boilerplate, evidence, tagger
from gramtable_pipeline.entities.judging import judge_beginnings, judge_ends
from gramtable_pipeline.entities.words import Words, last_words, parts_of
from gramtable_pipeline.mining.packing import MOST_BUCKETS
from gramtable_pipeline.schemas import CELLS, NAMES, VERDICTS
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, map_groups, slices, where
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.select import uncounted_documents
from gramtable_pipeline.stages.sinks import Parquet
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.tokens.vocabulary import Vocabulary, encode_in_context
from gramtable_schemas.arrays import Array

_BYTES_PER_TASK = 64 << 20
_BYTES_PER_BUCKET = 32 << 20
_CHUNK_BYTES = 2 << 20
# A corpus of a few long records may have a new candidate for every two bytes, so a small one gets more buckets.
_SMALL_BUCKET_BYTES, _SMALL_BUCKETS = 2 << 20, 32
_SAMPLE_BYTES = 8 << 20  # in which boilerplate is sought
_LONGEST_NAME = 1024  # in characters: a longer title or anchor is too many tokens for a phrase
_RUNS = pa.schema([("run", pa.int64())])
_JUDGING = "finding names"
_MID_SENTENCE = "a "
_NESTED_FACTOR = 3  # in mid-sentence, a name may be part of longer ones twice as often as it stands alone


def _find_names(context: Context) -> DataFrame:
    config, device, vocabulary, sizing = context.config.mine, context.config.device, context.vocabulary, context.sizing
    text_bytes, tokens = context.counts("ingest")["bytes"], context.counts("select")["tokens"]
    least_buckets = min(sizing.partitions(text_bytes, _SMALL_BUCKET_BYTES), _SMALL_BUCKETS)
    buckets = min(max(sizing.partitions(text_bytes, _BYTES_PER_BUCKET), least_buckets), MOST_BUCKETS)
    sampled_share = config.entity_sample / text_bytes
    repeated = context.build.spark.sparkContext.broadcast(_repeated_runs(context))
    context.activity.begin(_JUDGING)

    def gather(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in _chunks(batches):
            texts, names = (boilerplate.without_boilerplate(strings, repeated.value) for strings in chunk)
            found = evidence.summed(list(_evidence_in(texts, names, config, sampled_share, device)))
            for bucket, cell in evidence.in_cells(found, buckets):
                yield batch_of(CELLS, bucket=[bucket], cell=[cell])

    def by_first_word(group: pa.Table) -> pa.RecordBatch:
        verdicts = judge_beginnings(evidence.merge_cells(group["cell"].to_pylist()), config.min_count)
        targets = evidence.buckets_of_words(last_words(verdicts["text"]), buckets)
        return batch_of(VERDICTS, bucket=targets, **{name: verdicts[name] for name in verdicts.column_names})

    def by_last_word(group: pa.Table) -> pa.RecordBatch:
        return _spellings(judge_ends(group, tokens), vocabulary)

    tasks = sizing.partitions(text_bytes, _BYTES_PER_TASK)
    tasks = gpus.tasks_for(context.build.spark, device, tasks) if config.entities == "model" else tasks
    cells = map_batches(_counted_texts(context, tasks), gather, CELLS)
    verdicts = map_groups(cells, buckets, ["bucket"], by_first_word, VERDICTS)
    return map_groups(verdicts, buckets, ["bucket"], by_last_word, NAMES)


def _counted_texts(context: Context, partitions: int, share: float = 1) -> DataFrame:
    """Reads each counted document's text once, with the title and links of one of its copies.

    The documents' hashes choose a `share` of them.
    """
    held_out = F.broadcast(uncounted_documents(context, "hash").select("hash"))
    records, last = context.read("ingest", "hash", "title", "text", "names"), int(share * 0xFFFFFFFF).to_bytes(4)
    chosen = where(records, lambda rows: pc.less_equal(pc.binary_slice(rows["hash"], 0, 4), last))
    documents = chosen.join(held_out, "hash", "left_anti")
    names = F.filter(F.array_append("names", F.col("title")), lambda name: F.length(name) <= _LONGEST_NAME)
    marks = F.max(names).alias("names")
    return documents.repartition(partitions, "hash").groupBy("hash").agg(F.first("text").alias("text"), marks)


def _repeated_runs(context: Context) -> Array:
    """Finds the hashes of boilerplate, in a sample of the documents that their own hashes choose."""
    share = min(_SAMPLE_BYTES / context.counts("ingest")["bytes"], 1)

    def hash_runs(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for documents in (documents for batch in batches for documents in slices(batch, "text", _CHUNK_BYTES)):
            yield batch_of(_RUNS, run=np.concatenate(list(map(boilerplate.run_hashes, documents["text"].to_pylist()))))

    sample = _counted_texts(context, context.sizing.cores, share)
    least = boilerplate.least_copies(share * context.counts("select")["documents"])
    runs = map_batches(sample, hash_runs, _RUNS).groupBy("run").count().where(F.col("count") >= least)
    hashes: Array = to_arrow(runs, _RUNS)["run"].to_numpy()
    return hashes


def _chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[list[str], list[str]]]:
    """Yields a few megabytes of texts at a time, the long ones in parts, and some of the titles and anchors."""
    for documents in (documents for batch in batches for documents in slices(batch, "text", _CHUNK_BYTES)):
        names = pc.unique(documents["names"].flatten()).to_pylist()
        parts = pa.record_batch({"text": [part for text in documents["text"].to_pylist() for part in parts_of(text)]})
        for chunk in slices(parts, "text", _CHUNK_BYTES):
            yield chunk["text"].to_pylist(), names
            names = []


def _evidence_in(
    texts: list[str], names: list[str], config: MineConfig, sampled_share: float, device: str
) -> Iterator[pa.Table]:
    words = Words.of(texts)
    yield from evidence.word_evidence(words)
    if config.entities == "fast":
        yield evidence.capital_evidence(words)
        yield evidence.marked_evidence(names)
    else:
        passages = tagger.sampled_passages(texts, sampled_share)
        spans = tagger.tag(config.entity_model, passages, gpus.granted(device))
        yield evidence.tagged_evidence(passages[number][start:stop] for number, start, stop in spans)


def _spellings(names: pa.Table, vocabulary: Vocabulary) -> pa.RecordBatch:
    """Tokenizes each name after a space and at the start of a line, where a term may also gain a capital."""
    tokenizer, texts = vocabulary.tokenizer(), names["text"].to_pylist()
    capitalised = [text[0].upper() + text[1:] if text[0].islower() else None for text in texts]
    at_line_start = pa.concat_tables(
        [names, names.set_column(0, "text", pa.array(capitalised, pa.string())).drop_null()]
    )
    # Most tokenizers spell the start of a document like one of the other two.
    contexts = {str(encode_in_context(tokenizer, before, ["Name"])): before for before in ("\n", "", _MID_SENTENCE)}
    batches = []
    for before in contexts.values():
        forms, factor = (names, _NESTED_FACTOR) if before == _MID_SENTENCE else (at_line_start, 1)
        tokens = [array("i", ids).tobytes() for ids in encode_in_context(tokenizer, before, forms["text"].to_pylist())]
        batches.append(batch_of(NAMES, kind=forms["kind"], tokens=tokens, ceiling=pc.multiply(forms["seen"], factor)))
    return pa.concat_batches(batches)


def _tagger_version(build: Build) -> list[str] | str | None:
    config = build.config.mine
    return build.model_version(config.entity_model) if config.entities == "model" else None


def _check(config: Config) -> None:
    if config.mine.entities == "model":
        tagger.check_tagger(config.mine.entity_model)


STAGE = Stage(
    name="entities",
    version=2,
    inputs=("ingest", "select"),
    settings=("mine",),
    ignored_settings=("mine.max_order",),
    external=_tagger_version,
    enabled=lambda config: config.mine.entities != "none",
    check=_check,
    steps=("finding boilerplate", _JUDGING),
    run=_find_names,
    output=Parquet(NAMES, lambda names, _: {"spellings_to_count": names.totals["rows"]}),
)
