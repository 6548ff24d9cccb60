"""The stages' outputs → the shards of a generation, each written by one task.

Shards are cut by ID and by key alone, so a table's bytes don't depend on how it was partitioned.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.models.versions import tokenizer_origin, version_of
from gramtable_pipeline.spark.frames import ragged, write_shards, written_parts
from gramtable_pipeline.stages import calibrate, neighbors, scorer, select, states
from gramtable_pipeline.stages.phrase_shards import write_keys, write_phrases
from gramtable_pipeline.stages.sinks import NewGeneration
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.writing.files import write_file
from gramtable_pipeline.writing.inheriting import baseline_for, link_files
from gramtable_pipeline.writing.shards import LMDB_VERSION, rows_per_shard, store_of, write_blocks
from gramtable_pipeline.writing.work import fingerprint
from gramtable_schemas.blocks import pack_rows
from gramtable_schemas.held_out import encode_documents, encode_held_out, passages
from gramtable_schemas.keys import ID_DTYPE
from gramtable_schemas.manifest import File, Index, IndexShard, Manifest, Retrieval, Store
from gramtable_schemas.passages import encode_spellings
from gramtable_schemas.rows import RowFormat, vector_format_of
from gramtable_schemas.words import SNOWBALL

Parts = dict[str, Any]  # by name: a store, a file, or the shards of the index or of the neighbors


class Writer:
    """Fills a new generation's folder. A part that the published one has from the same origin is linked instead."""

    def __init__(self, context: Context, folder: Location) -> None:
        self._context, self._folder, self.published = context, folder, context.build.publisher.published
        self.parts: Parts = {}
        self.origins: dict[str, str] = {}

    def write(self, stages: Iterable[str]) -> None:
        """Adds the parts of those stages that have run."""
        context = self._context
        for name in filter(context.inputs.__contains__, stages):
            if not self.inherit(origin := origin_of(context, name)):
                self._add(_WRITERS.get(name, partial(_write_stores, name))(context, self._folder), origin)

    def write_tokenizer(self) -> None:
        file = write_file(self._folder / "tokenizer.json", self._context.vocabulary.path.read_bytes())
        self._add({"tokenizer": file}, tokenizer_origin(self._context.config.model))

    def inherit(self, origin: str, trusted: Collection[File] = ()) -> bool:
        """Links the published parts that have this origin, if there are any and they are whole."""
        if not (old := self.published) or not (names := [name for name, own in old.origins.items() if own == origin]):
            return False
        files, build = [file for name in names for file in old.parts()[name]], self._context.build
        if not link_files(files, build.publisher.out / old.generation, self._folder, {*trusted, *build.written}):
            return False
        parts = old.parts() | old.stores | old.files
        self.parts |= {name: parts[name] for name in names}
        self.origins |= dict.fromkeys(names, origin)
        return True

    def _add(self, parts: Parts, origin: str) -> None:
        self.parts |= parts
        self.origins |= dict.fromkeys(parts, origin)
        for part in parts.values():
            files = part.shards if isinstance(part, Store) else [part] if isinstance(part, File) else part
            self._context.build.written.update(files)

    def listed_in(self, manifest: Manifest, counts: dict[str, Any]) -> Manifest:
        """Completes a manifest with the parts, and with what the counts say of search."""
        assert manifest.index
        return replace(
            manifest,
            generation=self._folder.name,
            stores={name: part for name, part in self.parts.items() if isinstance(part, Store)},
            files={name: part for name, part in self.parts.items() if isinstance(part, File)},
            index=replace(manifest.index, shards=self.parts["index"]),
            neighbors=self.parts.get("neighbors", ()),
            origins=self.origins,
            states=states.format_of(self._context.build),
            counts=counts,
            retrieval=_retrieval(counts, self._context.config.embed.encoder) if "passages" in self.parts else None,
        )


def origin_of(context: Context, stage: str) -> str:
    return f"{stage}-{fingerprint(STAGE.version, [output.fingerprint for output in context.inputs[stage].outputs])}"


def _write(context: Context) -> Manifest:
    with context.build.for_executors(folder := context.build.publisher.new_generation()):
        return write_generation(context, folder)


def write_generation(context: Context, folder: Location) -> Manifest:
    writer, config = Writer(context, folder), context.config
    writer.write(("rank", "embed", "select", "states", *context.gathered))
    writer.write_tokenizer()
    settings = fingerprint(context.external, config.mine, config.rank, config.embed, config.ingest.held_out)
    baseline = baseline_for(writer.published, settings, context.counts("select")["token_counts"])
    if "passages" in writer.parts:
        writer.inherit(scorer.origin_for(baseline))
    return replace(described(context, writer), baseline=baseline)


def described(context: Context, writer: Writer) -> Manifest:
    """Makes the manifest of a generation whose parts all come from the stage's inputs."""
    config, vocabulary = context.config, context.vocabulary
    names = [name for name in ("rank", "embed", "states", *context.gathered) if name in context.inputs]
    counts = select.corpus_counts(context.inputs) | {name: context.counts(name) for name in names}
    rows = vector_format_of(config.embed.dtype, counts["embed"]["layout"]["row_bytes"]) if "embed" in counts else None
    longest = max(map(int, counts["rank"]["by_length"]))
    manifest = Manifest(
        kind=config.kind,
        generation="",
        fingerprint="",
        entries=counts["rank"]["entries"],
        stores={},
        index=Index(vocabulary.token_bytes, config.mine.max_order, longest, LMDB_VERSION, ()),
        tokenizer=vocabulary.info,
        rows=rows,
        encoder=config.embed.encoder if rows else None,
    )
    return writer.listed_in(manifest, counts)


def _retrieval(counts: dict[str, Any], encoder: str) -> Retrieval:
    vectors = RowFormat(**counts["dense"]["layout"]) if "dense" in counts else None
    words = counts["postings"]["layout"]
    return Retrieval(tuple(words["languages"]), words["stop_words"], SNOWBALL, encoder if vectors else None, vectors)


def _write_phrases(context: Context, folder: Location) -> Parts:
    entries = context.counts("rank")["entries"]
    parts = written_parts(write_phrases(context, folder, entries).union(write_keys(context, folder, entries)))
    index = tuple(IndexShard(**entry) for entry in parts.pop("index"))
    return {"index": index, **{name: store_of(shards) for name, shards in parts.items()}}


def _write_vectors(context: Context, folder: Location) -> Parts:
    embedded, counts = context.read("embed", "slot", "id", "row"), context.counts("embed")
    count, row_bytes, slot_is_id = counts["vectors"], counts["layout"]["row_bytes"], counts["layout"]["slot_is_id"]

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        order = np.argsort(rows["slot"].to_numpy())
        parts = {"vectors": ragged(rows["row"]).values.reshape(len(rows), -1)[order]}
        if not slot_is_id:
            parts["slots"] = rows["id"].to_numpy()[order].astype(ID_DTYPE).view(np.uint8).reshape(len(rows), -1)
        return {part: write_blocks(folder, part, shard, [pack_rows(values)]) for part, values in parts.items()}

    size, row_format = rows_per_shard(count, row_bytes), vector_format_of(context.config.embed.dtype, row_bytes)
    index = neighbors.fill(embedded, neighbors.index_for(embedded, row_format, count), row_format, count, folder)
    parts = written_parts(write_shards(embedded, F.expr(f"slot div {size}"), -(-count // size), write).union(index))
    shards, sizes = parts.pop("neighbors"), {"vectors": row_bytes, "slots": ID_DTYPE.itemsize}
    stores = {name: store_of(own, sizes[name]) for name, own in parts.items()}
    return {**stores, "neighbors": tuple(File(**entry) for entry in shards)}


def _write_held_out(context: Context, folder: Location) -> Parts:
    (tokens, documents), files = select.held_out_of(context), {}
    if any(len(passage) > 1 for passage in passages(tokens)):
        files["held_out"] = write_file(folder / "held-out.zst", encode_held_out(tokens))
    if documents:
        files["held_out_documents"] = write_file(folder / "held-out.json", encode_documents(documents))
    return files


def _write_stores(name: str, context: Context, folder: Location) -> Parts:
    stores = context.gathered[name].stores
    assert stores
    parts: Parts = stores(context.read(name), context.counts(name), folder)
    if "passages" in parts:
        spellings = encode_spellings(context.vocabulary.spellings()[:-1])
        parts["spellings"] = write_file(folder / "spellings.zst", spellings)
    return parts


def _fitting(build: Build) -> list[Any]:
    """Returns what decides the fits beside the table, so that a change to it brings a generation with new ones."""
    model, languages = build.config.model, build.config.recall.languages
    return [calibrate.STAGE.version, scorer.STAGE.version, model, version_of(model), languages]


_WRITERS = {"rank": _write_phrases, "embed": _write_vectors, "select": _write_held_out, "states": states.write_store}

STAGE = Stage(
    name="write",
    version=7,
    inputs=("ingest", "select", "rank", "embed"),
    gathers=lambda stage: stage.stores is not None,
    external=_fitting,
    steps=("writing shards",),
    run=_write,
    output=NewGeneration(sections=("ingest", "mine", "rank", "embed")),
)
WITH_STATES = replace(
    STAGE, inputs=("ingest", "select", "rank", "states"), output=NewGeneration(("ingest", "mine", "rank", "states"))
)
