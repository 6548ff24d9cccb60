"""Runs a build from its settings, and publishes the table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gramtable.output import progress
from gramtable.storage.locations import Location, located
from gramtable_pipeline.builds.kinds import KINDS, for_kind, stages_for
from gramtable_pipeline.builds.runner import in_order, run_stages
from gramtable_pipeline.builds.starting import tokenizer_for, while_spark_starts
from gramtable_pipeline.config import Config
from gramtable_pipeline.inspection.summary import Summary, summarize, summary_of
from gramtable_pipeline.sources.source import Source, find_source
from gramtable_pipeline.spark.session import active_session
from gramtable_pipeline.stages.dataframes import frame_source
from gramtable_pipeline.stages.ingest import warn_of_unknown_ids
from gramtable_pipeline.stages.stage import Build
from gramtable_pipeline.writing import publishing
from gramtable_pipeline.writing.work import Work, report_path, work_folder
from gramtable_schemas.errors import BucketError, Error
from gramtable_schemas.manifest import Manifest


def run_build(
    config: Config,
    last_stage: str | None = None,
    frames: Sequence[object] = (),
    before_stage: Callable[[Collection[str]], object] = len,
) -> Summary | None:
    """Builds up to `last_stage`, and returns the summary if it published a table. Checks come before any stage.

    `before_stage` is given the names of those that are done, and may end the build by raising.
    """
    if not config.out or not (config.input or frames):
        raise Error("A build needs a corpus and a folder for the table: give --input PATH and --out DIR.")
    active_session()  # it refuses a Spark that can't build
    sources, names = sources_of(config, frames), [stage.name for stage in in_order(KINDS[config.kind])]
    if last_stage and last_stage not in names:
        raise Error(f"A table of {config.kind} has no {last_stage} stage. Its stages are: {', '.join(names)}.")
    if config.device not in ("auto", "cpu"):
        from gramtable.pretrained.models import chosen_device  # it loads torch

        chosen_device(config.device)
    config = for_kind(config)
    config = replace(
        config,
        model=_located(config.model),
        ingest=replace(config.ingest, chat_template=_located(config.ingest.chat_template)),
        mine=replace(config.mine, entity_model=_located(config.mine.entity_model)),
        embed=replace(config.embed, encoder=_located(config.embed.encoder)),
    )
    with publishing.claim(config.table, config.kind) as publisher:
        tokenizer, stages = while_spark_starts(
            work_folder(config.table, config.work),
            lambda: (tokenizer_for(config.model, publisher), stages_for(config, publisher.published, last_stage)),
        )
        with claimed_work(config) as work:
            done = run_stages(stages, Build(config, sources, work, tokenizer, publisher), before_stage)
            warn_of_unknown_ids(done["ingest"], config.ingest.exclude_ids)
            if "write" not in done:
                return None
            # Before publishing, because a copy from a bucket is verified as it is made.
            table = publisher.local_table(manifest) if (manifest := publisher.manifest).index else manifest
            publisher.publish()
            work.published()
            _write_report(table, config.table)
            name = str(located(config.out))
            return summarize(table, name) if isinstance(table, Path) else summary_of(manifest, [], name)


def sources_of(config: Config, frames: Sequence[object] = ()) -> list[Source]:
    if not config.input and not frames:
        raise Error("A build needs a corpus: give --input PATH.")
    given = [frame_source(frame, config.ingest) for frame in frames]
    return [*(find_source(name, config.ingest, outputs_of(config)) for name in config.input), *given]


def outputs_of(config: Config) -> tuple[Location, ...]:
    """Lists what a build writes. It may lie inside an input folder, and is no part of the corpus."""
    return (config.table, work_folder(config.table, config.work), report_path(config.table)) if config.out else ()


@contextmanager
def claimed_work(config: Config) -> Iterator[Work]:
    with (work := Work(work_folder(config.table, config.work), config.table)).claim():
        yield work


def _write_report(table: Path | Manifest, out: Location) -> None:
    """Writes the report if it can. The table is whole by now, so the build doesn't fail if it can't."""
    with progress.timed("report") as activity:
        from gramtable_pipeline.inspection.report import write_report  # here, because that may compile the kernels

        try:
            write_report(table, report_path(out), out.name)
            activity.result = str(report_path(out))
        except (OSError, BucketError) as error:
            activity.result = f"not written ({getattr(error, 'strerror', error)}): use gramtable report"


def _located(model: str) -> str:
    """Makes a model's folder absolute, because executors and the manifest's readers work in other directories."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if model and folder.is_dir() else model
