"""Ranked phrases and vectors → the shards of a generation, each written by one task.

Shards are cut by ID and by key alone, so a table's bytes don't depend on how it was partitioned.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.locations import Location
from gramtable.storage.reader import Resources
from gramtable_pipeline.spark.frames import ragged, write_shards, written_parts
from gramtable_pipeline.stages import calibrate, neighbors, select
from gramtable_pipeline.stages.phrase_shards import write_keys, write_phrases
from gramtable_pipeline.stages.sinks import NewGeneration
from gramtable_pipeline.stages.stage import Context, Stage
from gramtable_pipeline.store.files import write_file
from gramtable_pipeline.store.publishing import Publisher
from gramtable_pipeline.store.shards import (
    LMDB_VERSION,
    rows_per_shard,
    store_of,
    write_blocks,
)
from gramtable_schemas.blocks import pack_rows
from gramtable_schemas.held_out import encode_documents, encode_held_out, passages
from gramtable_schemas.keys import ID_DTYPE
from gramtable_schemas.manifest import File, Index, IndexShard, Manifest, Retrieval
from gramtable_schemas.passages import encode_scorer, encode_spellings
from gramtable_schemas.rows import RowFormat, vector_format_of
from gramtable_schemas.words import SNOWBALL

_STORES, _FITTING = "writing the other stores", "fitting recall's scorer"
_CACHE_BYTES = 256 << 20


def _write(context: Context) -> Manifest:
    publisher = context.build.publisher
    with context.build.for_executors(folder := publisher.new_generation()):
        manifest = write_generation(context, folder)
    context.activity.begin(_FITTING)
    return _with_recall(manifest, publisher) if "passages" in manifest.stores else manifest


def _with_recall(manifest: Manifest, publisher: Publisher) -> Manifest:
    """Fits recall's scorer to the written passages. It serves every model, so it is a part of the table."""
    from gramtable_pipeline.calibration.recall import fit_recall  # here, so that other builds don't wait for torch

    with closing(PhraseReader(publisher.local_table(manifest), Resources(_CACHE_BYTES), manifest)) as reader:
        if not (scorer := fit_recall(reader.require_passages())):
            return manifest
    file = write_file(publisher.out / manifest.generation / "recall.npy", encode_scorer(scorer))
    return replace(manifest, files=manifest.files | {"recall": file})


def write_generation(context: Context, folder: Location) -> Manifest:
    """Writes every file, and describes them."""
    config, vocabulary = context.config, context.vocabulary
    names = [name for name in ("rank", "embed", *context.gathered) if name in context.inputs]
    counts = select.corpus_counts(context.inputs) | {name: context.counts(name) for name in names}
    entries = counts["rank"]["entries"]
    written = write_phrases(context, folder, entries).union(write_keys(context, folder, entries))
    record_bytes, rows = {"continuations": 0, "phrases": 0, "slots": ID_DTYPE.itemsize}, None
    if embedding := counts.get("embed"):
        embedded = context.read("embed", "slot", "id", "row")
        written = written.union(_write_vectors(embedded, folder, embedding))
        record_bytes["vectors"] = embedding["layout"]["row_bytes"]
        rows = vector_format_of(config.embed.dtype, record_bytes["vectors"])
        empty = neighbors.index_for(embedded, rows, embedding["vectors"])
        written = written.union(neighbors.fill(embedded, empty, rows, embedding["vectors"], folder))
    parts = written_parts(written)
    context.activity.begin(_STORES)

    files = {"tokenizer": write_file(folder / "tokenizer.json", vocabulary.path.read_bytes())}
    held_out, documents = select.held_out_of(context)
    if any(len(passage) > 1 for passage in passages(held_out)):
        files["held_out"] = write_file(folder / "held-out.zst", encode_held_out(held_out))
    if documents:
        files["held_out_documents"] = write_file(folder / "held-out.json", encode_documents(documents))
    index_shards = tuple(IndexShard(**entry) for entry in parts.pop("index"))
    neighbor_shards = tuple(File(**entry) for entry in parts.pop("neighbors", ()))
    stores = {part: store_of(shards, record_bytes[part]) for part, shards in parts.items()}
    for name, stage in context.gathered.items():
        assert stage.stores
        stores |= stage.stores(context.read(name), counts[name], folder)
    if "passages" in stores:
        files["spellings"] = write_file(folder / "spellings.zst", encode_spellings(vocabulary.spellings()[:-1]))
    longest = max(map(int, counts["rank"]["by_length"]))
    return Manifest(
        kind=config.kind,
        generation=folder.name,
        fingerprint="",
        entries=entries,
        stores=stores,
        files=files,
        index=Index(vocabulary.token_bytes, config.mine.max_order, longest, LMDB_VERSION, index_shards),
        tokenizer=vocabulary.info,
        rows=rows,
        encoder=config.embed.encoder if rows else None,
        counts=counts,
        neighbors=neighbor_shards,
        retrieval=_retrieval(counts, config.embed.encoder) if "passages" in stores else None,
    )


def _retrieval(counts: dict[str, Any], encoder: str) -> Retrieval:
    vectors = RowFormat(**counts["dense"]["layout"]) if "dense" in counts else None
    words = counts["postings"]["layout"]
    return Retrieval(tuple(words["languages"]), words["stop_words"], SNOWBALL, encoder if vectors else None, vectors)


def _write_vectors(embedded: DataFrame, folder: Location, counts: dict[str, Any]) -> DataFrame:
    layout = counts["layout"]

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        order = np.argsort(rows["slot"].to_numpy())
        parts = {"vectors": ragged(rows["row"]).values.reshape(len(rows), -1)[order]}
        if not layout["slot_is_id"]:
            parts["slots"] = rows["id"].to_numpy()[order].astype(ID_DTYPE).view(np.uint8).reshape(len(rows), -1)
        return {part: write_blocks(folder, part, shard, [pack_rows(values)]) for part, values in parts.items()}

    size = rows_per_shard(counts["vectors"], layout["row_bytes"])
    return write_shards(embedded, F.expr(f"slot div {size}"), -(-counts["vectors"] // size), write)


STAGE = Stage(
    name="write",
    version=6,
    inputs=("ingest", "select", "rank", "embed"),
    gathers=lambda stage: stage.stores is not None,
    settings=("model",),
    external=lambda _: calibrate.STAGE.version,  # so that a new generation has them fitted again
    steps=("writing phrases and their index", _STORES, _FITTING),
    run=_write,
    output=NewGeneration(sections=("ingest", "mine", "rank", "embed")),
)
