"""One source's parts → documents, and a row for each record that was dropped."""

import json
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gramtable.output.wording import printable
from gramtable.storage.locations import Location
from gramtable_pipeline.schemas import INGESTED
from gramtable_pipeline.sources.document import Document, Malformed, Part, Record, Skipped
from gramtable_pipeline.sources.documents.confined import UNCONVERTED
from gramtable_pipeline.sources.ids import BY_POSITION, REMOVED
from gramtable_pipeline.sources.limits import PART_BYTES
from gramtable_pipeline.sources.notices import PULLS_IN, Notice
from gramtable_pipeline.sources.reading import read_part
from gramtable_pipeline.sources.records.chat import template_of
from gramtable_pipeline.sources.redaction import label
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.sources.tally import (
    SHOWN_MALFORMED,
    SHOWN_WARNINGS,
    FileTally,
    Tally,
    describe_malformed,
    giving_up_early,
    warn,
)
from gramtable_pipeline.spark.frames import map_items
from gramtable_pipeline.stages import dataframes
from gramtable_pipeline.stages.sinks import Parquet, Written
from gramtable_pipeline.stages.stage import Build, Context, Input, Stage
from gramtable_pipeline.writing.files import remove, replacing, write_file
from gramtable_pipeline.writing.parquet import Stripe, read_stripes
from gramtable_schemas.checksums import checksum

_BATCH_CHARACTERS = 8 << 20
_ROW_OVERHEAD = 200
_READ_AGAIN = (PULLS_IN, UNCONVERTED)  # a part with such a notice may give other rows the next time
_COPYING_SPEED = 8  # as a multiple of reading's
# A name that starts with an underscore is not taken for rows.
_EXCLUDED_IDS, _PARTS = "_excluded-ids.json", "_parts.json"


class _Unchanged(NamedTuple):
    """The rows of some parts, in a file of an earlier build."""

    rows: Stripe
    parts: list[str]


def _ingest(context: Context) -> DataFrame:
    source, config = context.source, context.config.ingest
    assert source

    def read(parts: list[tuple[Part, str]]) -> Iterator[pa.RecordBatch]:
        rows, characters = [], 0
        for part, key in parts:
            file = printable(label(part.file, config.redact))
            for record in giving_up_early(read_part(part, config), part.file, config):
                rows.append({**_row(record, config.redact), "file": file, "part": key})
                characters += len(rows[-1].get("text", "")) + _ROW_OVERHEAD
                if characters >= _BATCH_CHARACTERS:
                    yield pa.RecordBatch.from_pylist(rows, INGESTED)
                    rows, characters = [], 0
        yield pa.RecordBatch.from_pylist(rows, INGESTED)

    def read_or_copy(items: list[Any]) -> Iterator[pa.RecordBatch]:
        yield from read([item for item in items if not isinstance(item, _Unchanged)])
        for rows, parts in (item for item in items if isinstance(item, _Unchanged)):
            for batch in read_stripes([rows], INGESTED):
                yield batch.filter(pc.is_in(batch["part"], pa.array(parts)))

    if source.frame is not None:
        return dataframes.map_parts(source, lambda parts: read([(part, "") for part in parts]), INGESTED)
    keys = [_key_of(part, source) for part in source.parts]
    unread, items = set(keys), list[tuple[Any, int]]()
    for output in context.earlier:
        if parts := sorted(unread.intersection(_listed_in(output.path / _PARTS))):
            unread.difference_update(parts)
            items += [(_Unchanged(Stripe(file), parts), size // _COPYING_SPEED) for file, size in output.files.items()]
    items += [((part, key), part.size) for part, key in zip(source.parts, keys, strict=True) if key in unread]
    tasks = context.sizing.partitions(sum(size for _, size in items), PART_BYTES)
    return map_items(context.build.spark, items, tasks, read_or_copy, INGESTED)


def _key_of(part: Part, source: Source) -> str:
    """Identifies a part by its file's contents and by how it is read. It is empty if the contents are unknown."""
    contents = source.checksums.get(part.file)
    return checksum(pickle.dumps((contents, part))) if contents else ""


def _listed_in(listing: Location) -> list[str]:
    with suppress(FileNotFoundError, ValueError):
        return list(json.loads(listing.read_bytes()))
    return []


def _row(record: Record | Notice, redact: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(record, Document):
        return {"hash": xxhash.xxh3_128_digest(record.text.encode()), **record._asdict(), "position": None}
    if isinstance(record, Skipped):
        ids = list(map(_digest, record.ids)) if record.reason == REMOVED else record.ids
        return {"skipped": record.reason, "id": json.dumps(ids) if ids else ""}
    if isinstance(record, Notice):
        return {
            "noted": record.kind,
            "warning": printable(label(record.warning, redact)) or None,
            "times": record.times,
        }
    return {"position": printable(label(record.position, redact)), "reason": printable(record.reason)}


def _digest(entry: str) -> str:
    """Stands for an entry of ingest.exclude_ids, which may spell what is redacted."""
    return xxhash.xxh3_64_hexdigest(entry.encode(errors="replace"))


def _tally(ingested: pa.RecordBatch) -> Counter[str]:
    """Counts records by what became of them. The names of reasons and of notices follow a colon."""
    totals = Counter(f"skipped:{reason}" for reason in ingested["skipped"].drop_null().to_pylist())
    for notice in ingested.select(["noted", "times"]).drop_null().to_pylist():
        totals[f"noted:{notice['noted']}"] += notice["times"]
    totals.update(f"part:{key}" for key in pc.unique(ingested["part"]).to_pylist())
    totals.update(f"again:{key}" for key in ingested.filter(pc.field("noted").isin(_READ_AGAIN))["part"].to_pylist())
    for name, column in (("documents", "hash"), ("malformed", "reason"), ("warnings", "warning")):
        totals[name] = pc.count(ingested[column]).as_py()
    totals["bytes"] = pc.sum(pc.binary_length(ingested["text"]), min_count=0).as_py()
    return totals


def _count(written: Written, context: Context) -> dict[str, Any]:
    """Lists the malformed records and the warnings in the work folder, and refuses too many of the former."""
    assert context.source
    context.source.check_unchanged()
    if context.source.frame is not None:
        dataframes.check_unchanged(context.source)
    tally, totals = Tally.starting_with(context.source.notices), written.totals
    tally.documents, tally.malformed = totals["documents"], totals["malformed"]
    for (fate, _, name), times in ((key.partition(":"), times) for key, times in sorted(totals.items())):
        if fate == "noted":
            tally.add("", Notice(name, times=times))
        elif fate == "skipped":
            tally.skipped[name] = times
    ingested = written.read("id", "file", "skipped", "position", "reason", "noted", "warning")
    if tally.skipped[BY_POSITION]:
        tally.by_position = _ids_skipped_as(BY_POSITION, ingested)
    if totals["warnings"]:
        _warn(ingested, totals["warnings"], context)
    if tally.malformed:
        _set_aside(ingested, context.build.work.use("malformed", context.fingerprint))
        by_file = (
            ingested.where(F.col("noted").isNull())
            .groupBy("file")
            .agg(
                F.count("*"),
                F.count("reason").alias("malformed"),
                F.first("position", ignorenulls=True),
                F.first("reason", ignorenulls=True),
            )
        )
        for file, records, malformed, *example in sorted(by_file.where(F.col("malformed") > 0).collect()):
            tally.files[file] = FileTally(records, malformed, Malformed(*example))
    tally.check(context.source.name, context.config.ingest)
    if tally.skipped[REMOVED]:
        found = {entry for ids in _ids_skipped_as(REMOVED, ingested) for entry in ids}
        write_file(context.folder / _EXCLUDED_IDS, json.dumps(sorted(found)).encode())
    parts = (key.removeprefix("part:") for key in totals if key.startswith("part:"))
    write_file(
        context.folder / _PARTS, json.dumps([key for key in parts if key and not totals[f"again:{key}"]]).encode()
    )
    return {"documents": tally.documents, "bytes": totals["bytes"]} | tally.counts()


def _ids_skipped_as(reason: str, ingested: DataFrame) -> set[tuple[str, ...]]:
    rows = ingested.where(F.col("skipped") == reason).select("id").distinct().collect()
    return {tuple(json.loads(row[0])) for row in rows}


def _warn(ingested: DataFrame, count: int, context: Context) -> None:
    warnings = ingested.where(F.col("warning").isNotNull()).select("noted", "file", "warning")
    place = F.row_number().over(Window.partitionBy("noted").orderBy("warning"))
    for row in sorted(warnings.withColumn("place", place).where(F.col("place") <= SHOWN_WARNINGS).collect()):
        warn(row["warning"])
    if count > SHOWN_WARNINGS:
        folder = context.build.work.use("warnings", context.fingerprint)
        _list_in(folder, warnings.drop("noted"))
        warn(f"every warning is listed in {folder}")


def warn_of_unknown_ids(ingested: Input, wanted: tuple[str, ...]) -> None:
    """Warns of the entries of `ingest.exclude_ids` that no source has, because a mistyped one removes nothing."""
    found = {name for output in ingested.outputs for name in _listed_in(output.path / _EXCLUDED_IDS)}
    if unknown := [name for name in wanted if _digest(name) not in found]:
        warn(f"no document has these IDs of ingest.exclude_ids: {', '.join(unknown[:SHOWN_WARNINGS])}")


def _set_aside(ingested: DataFrame, folder: Location) -> None:
    malformed = ingested.where(F.col("reason").isNotNull()).select("file", "position", "reason")
    _list_in(folder, malformed)
    for file, *record in malformed.take(SHOWN_MALFORMED):
        warn(f"set aside {describe_malformed(file, Malformed(*record))}")
    warn(f"every malformed record is listed in {folder}")


def _list_in(folder: Location, rows: DataFrame) -> None:
    remove(folder)
    folder.mkdir()
    with replacing(folder / "list.json") as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row.asDict(), ensure_ascii=False) + "\n" for row in rows.toLocalIterator())


def _reading(build: Build) -> tuple[Any, ...]:
    """Returns all that decides a part's rows, but the part."""
    config = build.config.ingest
    return replace(config, held_out=0), config.chat_template and template_of(config.chat_template), version("xberg")


STAGE = Stage(
    name="ingest",
    version=5,  # also of every reader in sources/
    cache_key=_reading,
    per_source=True,
    steps=("reading",),
    run=_ingest,
    output=Parquet(INGESTED, _count, _tally),
)
