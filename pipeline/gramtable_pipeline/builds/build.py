"""Runs a build from its settings, and publishes the table."""

from dataclasses import replace
from pathlib import Path

from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable_pipeline.builds.corpus import TableBuild, claimed_work, sources_of
from gramtable_pipeline.builds.phrases import PhraseBuild
from gramtable_pipeline.builds.states import StateBuild
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.config import Config
from gramtable_pipeline.inspection.report import write_report
from gramtable_pipeline.store import publishing
from gramtable_pipeline.store.work import report_path
from gramtable_schemas.errors import Error

_BUILDS: dict[str, type[TableBuild]] = {"phrases": PhraseBuild, "states": StateBuild}


def run_build(config: Config, last_stage: str | None = None) -> bool:
    """Returns whether it got as far as publishing. All that can be checked without Spark is checked first."""
    if not config.out or not config.input:
        raise Error("A build needs a corpus and a folder for the table: give --input PATH and --out DIR.")
    kind = _BUILDS[config.kind]
    last_stage, sources = last_stage or kind.stages[-1], sources_of(config)
    if last_stage not in kind.stages:
        raise Error(f"A table of {config.kind} has no {last_stage} stage. Its stages are: {', '.join(kind.stages)}.")
    stages = kind.stages[: kind.stages.index(last_stage) + 1]
    config = replace(
        config,
        model=_located(config.model),
        mine=replace(config.mine, entity_model=_located(config.mine.entity_model)),
        embed=replace(config.embed, encoder=_located(config.embed.encoder)),
    )
    with publishing.claim(config.table, config.kind):
        tokenizer = load_tokenizer(config.model)
        config = kind.prepare(config, last_stage)
        with claimed_work(config) as work:
            build = kind(config, sources, work, tokenizer)
            for stage in stages:
                getattr(build, stage)
            if "write" in stages:
                publishing.publish(config.table, build.write)
                work.published()
                _write_report(config.table)
    return "write" in stages


def _write_report(table: Path) -> None:
    """The table is whole by now, so a report that can't be written is no failure."""
    with progress.timed("report") as activity:
        try:
            write_report(table, report_path(table))
            activity.result = str(report_path(table))
        except OSError as error:
            activity.result = f"not written ({error.strerror}): use gramtable report"


def _located(model: str) -> str:
    """Executors, and later readers of the manifest, have other working directories."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if model and folder.is_dir() else model
