"""How a stage is declared, and what it is given when it runs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gramtable_pipeline.cli.output.progress import Activity
from gramtable_pipeline.config import Config
from gramtable_pipeline.models.encoder import check_encoder
from gramtable_pipeline.sources.paths import files_of
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.spark.frames import Sizing, ddl
from gramtable_pipeline.spark.session import read_parquet, start_session
from gramtable_pipeline.store.work import Output, Work
from gramtable_pipeline.tokens.vocabulary import Vocabulary, stored_vocabulary
from gramtable_schemas.manifest import Store

Result = TypeVar("Result")
Saved = TypeVar("Saved", contravariant=True)


class Sink(Protocol[Saved]):
    """Keeps what a stage's function returns, and finds it again. `sinks.py` has the kinds."""

    @property
    def schema(self) -> pa.Schema | None: ...

    def find(self, context: "Context") -> Output | None: ...

    def save(self, context: "Context", result: Saved) -> Output: ...


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[Result]):
    """Declares a stage. Its fingerprint covers its name, version, inputs, settings, `external` and `cache_key`."""

    name: str
    # Raise it whenever the output would change for the same inputs, also through runtime code that the stage calls.
    version: int
    run: Callable[["Context"], Result]
    output: Sink[Result]
    inputs: tuple[str, ...] = ()  # names of stages
    settings: tuple[str, ...] = ()  # sections or single settings, such as "mine" or "mine.max_order"
    ignored_settings: tuple[str, ...] = ()  # those in its sections that don't change the output
    # Whatever else decides the output, such as a model's checksums. It is worked out before any stage runs.
    external: Callable[["Build"], Any] | None = None
    # What an earlier output must have in common with this one for `Context.cached` to offer its rows.
    cache_key: Callable[["Build"], Any] | None = None
    gathers: Callable[["Stage[Any]"], bool] | None = None  # picks further inputs among the build's stages
    # Writes the output into a new table of phrases: (rows, counts, the generation's folder) → block stores by name.
    stores: Callable[[DataFrame, dict[str, Any], Path], dict[str, Store]] | None = None
    enabled: Callable[[Config], bool] = lambda _: True
    check: Callable[[Config], object] | None = None  # refuses bad settings before any stage runs
    per_source: bool = False  # it runs once for each source, so a new source costs only its own work
    uses_spark: bool = True


class Skip(Exception):
    """Ends a stage that has nothing to do, with the reason. It is not for stages that run for each source."""


class Build:
    """Holds what the stages of one build share. Spark starts when it is first asked for."""

    def __init__(self, config: Config, sources: list[Source], work: Work, tokenizer: Any) -> None:
        self.config, self.sources, self.work = config, sources, work
        self.vocabulary = stored_vocabulary(tokenizer, config.model, work.folder)
        self.seconds: dict[str, float] = {}  # by stage
        work.use("tokenizer", self.vocabulary.info.fingerprint)

    @cached_property
    def spark(self) -> SparkSession:
        return start_session(self.work.folder / "spark.log")

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.spark.sparkContext.defaultParallelism, self.config.partitions)

    def model_version(self, model: str) -> list[str] | str:
        """Identifies a model by its folder's checksums, or by the commit that its Hub name means now."""
        return self.work.content_checksums(files_of(model)) if Path(model).is_dir() else check_encoder(model)


@dataclass(frozen=True)
class Input:
    """A finished stage, with its output for each source or its only one."""

    stage: Stage[Any]
    outputs: list[Output]

    @property
    def distinct(self) -> list[Output]:
        """Leaves out the repeats that a source given twice makes."""
        return list({output.fingerprint: output for output in self.outputs}.values())


@dataclass
class Context:
    """Gives one run of a stage its inputs. It stays on the driver, so a function sent to tasks must not refer to it."""

    build: Build
    stage: Stage[Any]
    fingerprint: str
    inputs: dict[str, Input]  # by name, without the stages that are not enabled
    source: Source | None  # for a stage that runs for each source
    external: Any
    cache_key: str
    activity: Activity

    @property
    def config(self) -> Config:
        return self.build.config

    @property
    def vocabulary(self) -> Vocabulary:
        return self.build.vocabulary

    @property
    def sizing(self) -> Sizing:
        return self.build.sizing

    @property
    def folder(self) -> Path:
        """This run's own folder in the work folder."""
        return self.build.work.use(self.stage.name, self.fingerprint)

    @property
    def gathered(self) -> dict[str, Stage[Any]]:
        """The inputs that `Stage.gathers` picked."""
        picks = self.stage.gathers
        return {name: found.stage for name, found in self.inputs.items() if picks and picks(found.stage)}

    def read(self, name: str) -> DataFrame:
        """Reads an input's rows, of all its sources together."""
        return self._read(self.inputs[name].stage, self.inputs[name].distinct)

    def counts(self, name: str) -> dict[str, Any]:
        """Returns an input's counts, added up over its sources."""
        return summed(self.inputs[name].distinct)

    def cached(self, most: int) -> DataFrame | None:
        """Reads this stage's latest outputs that have the same cache key, if there are any."""
        outputs = self.build.work.cached(self.stage.name, self.cache_key)[:most]
        return self._read(self.stage, outputs) if outputs else None

    def _read(self, stage: Stage[Any], outputs: list[Output]) -> DataFrame:
        return read_parquet(self.build.spark, ddl(stage.output.schema), *(output.path for output in outputs))


def summed(outputs: Collection[Output]) -> dict[str, Any]:
    """Adds up the counts of one stage's outputs. Only those of a single output may hold more than numbers."""
    total: dict[str, Any] = {}
    for output in outputs:
        total |= {name: total[name] + value if name in total else value for name, value in output.counts.items()}
    return total
