"""How a stage is declared, and what it is given when it runs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import gettempdir
from typing import Any, Generic, Protocol, TypeVar
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gramtable.output.progress import Activity
from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location
from gramtable_pipeline.config import Config
from gramtable_pipeline.models.encoder import check_encoder
from gramtable_pipeline.sources.finding.paths import files_of
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.spark.executors import check_executors, passing_on_credentials
from gramtable_pipeline.spark.frames import Sizing, releasing_caches
from gramtable_pipeline.spark.interrupts import interruptible
from gramtable_pipeline.spark.parquet import read_rows
from gramtable_pipeline.spark.session import LOG_NAME, is_embedded, plain_errors, start_session
from gramtable_pipeline.tokens.vocabulary import Vocabulary, stored_vocabulary
from gramtable_pipeline.writing.access import User, open_to
from gramtable_pipeline.writing.publishing import LOCK_NAME, Publisher
from gramtable_pipeline.writing.work import Output, Work
from gramtable_schemas.manifest import File, Store

Result = TypeVar("Result")
Saved = TypeVar("Saved", contravariant=True)

_BYTES_PER_TASK = 128 << 20  # of Parquet
_CACHED_BUILDS = 2  # more than one is there only after builds that were stopped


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
    # What, with `external`, an earlier output must have in common with this one for `Context.cached` to offer its rows.
    cache_key: Callable[["Build"], Any] | None = None
    gathers: Callable[["Stage[Any]"], bool] | None = None  # picks further inputs among the build's stages
    # Writes the output into a new table of phrases: (rows, counts, the generation's folder) → block stores by name.
    stores: Callable[[DataFrame, dict[str, Any], Location], dict[str, Store]] | None = None
    enabled: Callable[[Config], bool] = lambda _: True
    reason_to_skip: Callable[["Context"], str] = lambda _: ""  # by its inputs' counts, before Spark is started
    check: Callable[[Config], object] | None = None  # refuses bad settings before any stage runs
    per_source: bool = False  # it runs once for each source, so a new source costs only its own work
    uses_spark: bool = True
    steps: tuple[str, ...] = ()  # for its progress line. It calls `context.activity.begin` at each later one.


class Skip(Exception):
    """Ends a stage that has nothing to do, with the reason. It is not for stages that run for each source."""


class Build:
    """Holds what the stages of one build share. Spark starts when it is first asked for."""

    def __init__(
        self, config: Config, sources: list[Source], work: Work, tokenizer: Any, publisher: Publisher | None = None
    ) -> None:
        self.config, self.sources, self.work, self._publisher = config, sources, work, publisher
        self.vocabulary = stored_vocabulary(tokenizer, config.model, work.folder)
        self.seconds: dict[str, float] = {}  # by stage
        self.written: set[File] = set()  # in its generations
        self._model_files: list[Location] = []  # one of each model that executors load from a folder
        work.use("tokenizer", self.vocabulary.info.fingerprint)

    @property
    def publisher(self) -> Publisher:
        assert self._publisher, "a build that writes a table is given one"
        return self._publisher

    @cached_property
    def _log(self) -> Path:
        folder = self.work.folder
        return folder / LOG_NAME if isinstance(folder, Path) else Path(gettempdir(), f"spark-{uuid4().hex[:8]}.log")

    @cached_property
    def spark(self) -> SparkSession:
        sessions = (source.frame.sparkSession for source in self.sources if source.frame is not None)
        return next(sessions, None) or start_session(self._log)

    @contextmanager
    def on_spark(self, name: str) -> Iterator[None]:
        """Surrounds the jobs of a stage. The first time, it checks the executors."""
        uses_bucket = any(isinstance(file, BucketPath) for file in self._shared_files)
        with (
            plain_errors(name, self._log),
            interruptible(self.spark),
            passing_on_credentials(self.spark) if uses_bucket else nullcontext(),
            releasing_caches(),
        ):
            _ = self._other_users
            yield

    @cached_property
    def _shared_files(self) -> list[Location]:
        """Picks a file from each place that the executors must reach."""
        filled = ((file for file in source.named_files if file.stat().st_size) for source in self.sources)
        inputs = [file for files in filled for file in islice(files, 1)]  # an empty object may only mark a folder
        table = [self._publisher.out / LOCK_NAME] if self._publisher else []
        return [self.vocabulary.path, *inputs, *table, *self._model_files]

    @cached_property
    def _other_users(self) -> set[User]:
        """Finds the users but the driver's that executors run as, as they do on Kubernetes."""
        return set() if is_embedded(self.spark) else check_executors(self.spark, self._shared_files)

    def for_executors(self, folder: Location) -> AbstractContextManager[None]:
        """Makes a folder that the executors can write to during the block."""
        folder.mkdir(exist_ok=True)
        return open_to(folder, self._other_users) if isinstance(folder, Path) and self._other_users else nullcontext()

    def read(self, outputs: list[Output], schema: pa.Schema, tasks: int | None = None) -> DataFrame:
        size = sum(size for output in outputs for size in output.files.values())
        return read_rows(self.spark, schema, outputs, tasks or self.sizing.partitions(size, _BYTES_PER_TASK))

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.spark.sparkContext.defaultParallelism, self.config.partitions)

    def model_version(self, model: str) -> list[str] | str:
        """Identifies a model by its folder's checksums, or by the commit that its Hub name means now."""
        if not Path(model).is_dir():
            return check_encoder(model)
        self._model_files += (files := files_of(model))[:1]
        return self.work.content_checksums(files)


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
    def folder(self) -> Location:
        """This run's own folder in the work folder."""
        return self.build.work.use(self.stage.name, self.fingerprint)

    @property
    def gathered(self) -> dict[str, Stage[Any]]:
        """The inputs that `Stage.gathers` picked."""
        picks = self.stage.gathers
        return {name: found.stage for name, found in self.inputs.items() if picks and picks(found.stage)}

    def read(self, name: str, *columns: str, tasks: int | None = None) -> DataFrame:
        """Reads an input's rows, of all its sources together.

        Spark sees neither which `columns` are needed nor how large they are. So name them, and give a join a hint.
        """
        schema = self.inputs[name].stage.output.schema
        assert schema
        return self.build.read(self.inputs[name].distinct, pa.schema(map(schema.field, columns or schema.names)), tasks)

    def counts(self, name: str) -> dict[str, Any]:
        """Returns an input's counts, added up over its sources."""
        return summed(self.inputs[name].distinct)

    @property
    def earlier(self) -> list[Output]:
        """This stage's outputs in the work folder that have the same cache key, the likeliest to help first."""
        return self.build.work.cached(self.stage.name, self.cache_key)

    def cached(self, *columns: str) -> DataFrame | None:
        """Reads some columns of the `earlier` outputs, if there are any."""
        schema = self.stage.output.schema
        assert schema
        outputs = self.earlier[:_CACHED_BUILDS]
        return self.build.read(outputs, pa.schema(map(schema.field, columns))) if outputs else None


def summed(outputs: Collection[Output]) -> dict[str, Any]:
    """Adds up the counts of one stage's outputs. Only those of a single output may hold more than numbers."""
    total: dict[str, Any] = {}
    for output in outputs:
        total |= {name: total[name] + value if name in total else value for name, value in output.counts.items()}
    return total
