"""The stages that every build begins with, and how a stage is run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.wording import describe
from gramtable_pipeline.config import Config
from gramtable_pipeline.models.encoder import check_encoder
from gramtable_pipeline.sources.paths import files_of
from gramtable_pipeline.sources.source import Source, find_source
from gramtable_pipeline.spark.frames import Sizing, ddl
from gramtable_pipeline.spark.session import plain_errors, read_parquet, start_session, task_progress, uri
from gramtable_pipeline.stages import ingest, select, tokenize
from gramtable_pipeline.store import publishing
from gramtable_pipeline.store.work import Output, Work, fingerprint, report_path, work_folder
from gramtable_pipeline.tokens.vocabulary import stored_vocabulary
from gramtable_schemas import stages as schemas
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import Manifest


def sources_of(config: Config) -> list[Source]:
    if not config.input:
        raise Error("A build needs a corpus: give --input PATH.")
    # The table may lie inside an input folder, and is no part of the corpus.
    outside = (config.table, work_folder(config.table, config.work), report_path(config.table)) if config.out else ()
    return [find_source(name, config.ingest, outside) for name in config.input]


@contextmanager
def claimed_work(config: Config) -> Iterator[Work]:
    with (work := Work(work_folder(config.table, config.work), config.table)).claim():
        yield work


class CorpusBuild:
    """Each stage is a property, which is computed when it is first asked for."""

    def __init__(self, config: Config, sources: list[Source], work: Work, tokenizer: Any) -> None:
        self.config, self.sources, self.work = config, sources, work
        self.vocabulary = stored_vocabulary(tokenizer, config.model, work.folder)
        self.seconds: dict[str, float] = {}  # by stage
        work.use(self.vocabulary.info.fingerprint)

    @cached_property
    def spark(self) -> SparkSession:
        return start_session(self.work.folder / "spark.log")

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.spark.sparkContext.defaultParallelism, self.config.partitions)

    @cached_property
    def ingest(self) -> list[Output]:
        return [self._ingest(source) for source in self.sources]

    def _ingest(self, source: Source) -> Output:
        settings = replace(self.config.ingest, held_out=None)  # which is select's
        files = source.files()
        key = fingerprint([file.name for file in files], self.work.content_checksums(files), source.revision, settings)

        def count(rows: DataFrame) -> dict[str, Any]:
            source.check_unchanged()
            return ingest.count_ingested(rows, source.name, settings, self.work.stage_folder("malformed", key))

        return self._stage("ingest", key, lambda: ingest.ingest(self.spark, source.parts, settings, self.sizing), count)

    @cached_property
    def tokenize(self) -> list[Output]:
        return [self._tokenize(source) for source in self.ingest]

    def _tokenize(self, source: Output) -> Output:
        def run() -> DataFrame:
            documents = self._read(schemas.INGESTED, source)
            return tokenize.tokenize(documents, self.vocabulary, source.counts["bytes"], self.sizing)

        key = fingerprint(source.fingerprint, self.vocabulary.info.fingerprint)
        return self._stage("tokenize", key, run, tokenize.count_tokenized)

    @cached_property
    def select(self) -> Output:
        sources = {source.fingerprint: source for source in self.tokenize}
        totals = summed(sources.values())

        def run() -> DataFrame:
            documents = self._read(schemas.TOKENIZED, *sources.values())
            return select.select(documents, self.config.ingest, totals["tokens"], self.sizing)

        key = fingerprint(sorted(sources), self.config.ingest.held_out)
        return self._stage("select", key, run, lambda selected: select.count_selected(selected, totals["documents"]))

    def _counted(self) -> DataFrame:
        return self._read(schemas.SELECTED, self.select).where(F.col("role") == "counted")

    def _corpus_counts(self) -> dict[str, Any]:
        return {"ingest": summed(self.ingest), "select": self.select.counts}

    def _model_version(self, model: str) -> list[str] | str:
        """A folder's checksums, or the commit that a Hub name means now."""
        return self.work.content_checksums(files_of(model)) if Path(model).is_dir() else check_encoder(model)

    def _stage(
        self,
        name: str,
        key: str,
        run: Callable[[], DataFrame],
        count: Callable[[DataFrame], dict[str, Any]],
        family: str = "",
    ) -> Output:
        self.work.use(key)
        if output := self.work.finished(name, key):
            progress.say(f"{name:<10}{'reused':>8}  {describe(output.counts)}")
            self._note_time(name, output.seconds)
            return self.work.finish(output, family)  # it is the newest of its family again
        with self._running(name) as activity:
            folder, frame = self.work.stage_folder(name, key), run()
            frame.write.mode("overwrite").parquet(uri(folder))
            self.spark.catalog.clearCache()
            counts = count(read_parquet(self.spark, frame.schema, folder))
            output = self.work.finish(Output(folder, key, counts, activity.seconds), family)
            activity.result = describe(output.counts)
        return output

    @contextmanager
    def _running(self, name: str) -> Iterator[progress.Activity]:
        with plain_errors(name):
            spark = self.spark
            with progress.timed(name, lambda: task_progress(spark)) as activity:
                yield activity
        self._note_time(name, activity.seconds)

    def _note_time(self, name: str, seconds: float) -> None:
        self.seconds[name] = round(self.seconds.get(name, 0) + seconds, 2)

    def _read(self, schema: pa.Schema, *outputs: Output) -> DataFrame:
        return read_parquet(self.spark, ddl(schema), *(output.folder for output in outputs))


class TableBuild(CorpusBuild, ABC):
    stages: ClassVar[tuple[str, ...]]
    sections: ClassVar[tuple[str, ...]]  # of the settings that shape the table

    @classmethod
    @abstractmethod
    def prepare(cls, config: Config, last_stage: str) -> Config:
        """Refuses what can be refused before Spark starts, and returns the settings to build with."""

    @abstractmethod
    def _table_key(self) -> str: ...

    @abstractmethod
    def _write_generation(self, folder: Path) -> Manifest: ...

    @cached_property
    def write(self) -> str:
        """The name of the new generation's manifest."""
        key, out = self._table_key(), self.config.table
        if name := publishing.written(out, key):
            progress.say(f"{'write':<10}{'reused':>8}")
            return name
        with self._running("write") as activity:
            manifest = self._write_generation(publishing.new_generation(out))
            shaping = {section: asdict(getattr(self.config, section)) for section in self.sections}
            activity.result = manifest.generation
        return publishing.propose(out, replace(manifest, fingerprint=key, settings=shaping, seconds=self.seconds))


def summed(outputs: Collection[Output]) -> dict[str, int]:
    names = dict.fromkeys(name for output in outputs for name in output.counts)
    return {name: sum(output.counts.get(name, 0) for output in outputs) for name in names}
