"""Where a stage's result is kept, and how a later build finds it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from gramtable_pipeline.config import recorded
from gramtable_pipeline.sources.redaction import label
from gramtable_pipeline.spark.parquet import Tally, write_rows
from gramtable_pipeline.stages.stage import Context
from gramtable_pipeline.writing.files import remove
from gramtable_pipeline.writing.inheriting import inherit_calibrations
from gramtable_pipeline.writing.work import Output
from gramtable_schemas.manifest import Manifest

_ENTRIES = ("exclude", "exclude_ids")


@dataclass(frozen=True)
class Written:
    """Holds the `totals` of a stage's tally, with its `rows`. `read` reads the rows again, or some of their columns."""

    totals: Counter[str]
    read: Callable[..., DataFrame]


@dataclass(frozen=True)
class Parquet:
    """Writes a DataFrame to the work folder.

    The tasks `tally` each batch as they write it. `count` then makes the stage's counts, and may refuse the rows.
    """

    schema: pa.Schema
    count: Callable[[Written, Context], dict[str, Any]] = lambda written, _: dict(written.totals)
    tally: Tally = lambda _: {}

    def find(self, context: Context) -> Output | None:
        return Files().find(context)

    def save(self, context: Context, result: DataFrame) -> Output:
        build, folder = context.build, context.folder
        remove(folder)
        with build.for_executors(folder):
            sizes, totals = write_rows(result, self.schema, folder, self.tally)
        output = Output(folder, context.fingerprint, {}, sizes=sizes)

        def read(*columns: str) -> DataFrame:
            return build.read([output], pa.schema(map(self.schema.field, columns or self.schema.names)))

        counts = self.count(Written(totals, read), context)
        return build.work.finish(replace(output, counts=counts, seconds=context.activity.seconds), context.cache_key)


@dataclass(frozen=True)
class Files:
    """Keeps the files that a stage wrote to `context.folder`, with the counts that it returns.

    Their sizes are checked before they are reused, and `is_whole` may check more.
    """

    is_whole: Callable[[Output], bool] = lambda _: True
    schema = None

    def find(self, context: Context) -> Output | None:
        output = context.build.work.finished(context.stage.name, context.fingerprint)
        # Finishing it again makes it the newest with its cache key.
        return context.build.work.finish(output, context.cache_key) if output and self.is_whole(output) else None

    def save(self, context: Context, result: dict[str, Any]) -> Output:
        output = Output(context.folder, context.fingerprint, result, context.activity.seconds)
        return context.build.work.finish(output, context.cache_key)


@dataclass(frozen=True)
class NewGeneration:
    """Proposes the manifest of a generation that the stage wrote.

    The manifest records the `sections` of the settings, and those that gathered stages use.
    """

    sections: tuple[str, ...]
    schema = None

    def find(self, context: Context) -> Output | None:
        publisher = context.build.publisher
        return Output(publisher.out, context.fingerprint, {}) if publisher.find(context.fingerprint) else None

    def save(self, context: Context, result: Manifest) -> Output:
        config, seconds = context.config, context.activity.seconds
        gathered = (key.partition(".")[0] for stage in context.gathered.values() for key in stage.settings)
        sections = {name: getattr(config, name) for name in (*self.sections, *gathered)}
        if ingest := sections.get("ingest"):  # an entry may spell what is redacted
            entries = {key: [label(own, ingest.redact) for own in getattr(ingest, key)] for key in _ENTRIES}
            sections["ingest"] = replace(ingest, **{key: tuple(own) for key, own in entries.items()})
        manifest = replace(
            result,
            fingerprint=context.fingerprint,
            settings=result.settings | {name: recorded(own) for name, own in sections.items() if is_dataclass(own)},
            seconds=context.build.seconds | {context.stage.name: round(seconds, 2)},
        )
        context.activity.result = manifest.generation
        if isinstance(folder := (publisher := context.build.publisher).out / manifest.generation, Path):
            written = {file.name for file in manifest.all_files()}  # by the tasks' own reports
            remove(*(path for path in folder.iterdir() if path.name not in written))
        if published := publisher.published:
            inherit_calibrations(publisher.out, published, manifest)
        publisher.propose(manifest)
        return Output(config.table, context.fingerprint, {}, seconds)


@dataclass(frozen=True)
class Addition:
    """Keeps the files that a stage adds to the written generation. The stage returns those that were not there."""

    is_there: Callable[[Manifest], bool] = lambda _: False  # if the manifest can't tell, the stage always runs
    schema = None

    def find(self, context: Context) -> Output | None:
        publisher = context.build.publisher
        return Output(publisher.out, context.fingerprint, {}) if self.is_there(publisher.manifest) else None

    def save(self, context: Context, result: list[Path]) -> Output:
        publisher, seconds = context.build.publisher, context.activity.seconds
        for file in result:
            publisher.amend(file, context.stage.name, seconds)
        if not result:
            context.activity.result = "reused"
        return Output(publisher.out, context.fingerprint, {}, seconds)
