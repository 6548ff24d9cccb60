"""Builds again whenever an input changes, with Spark and its workers' models kept running."""

import gc
import io
import time
from collections.abc import Callable, Collection
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from gramtable.output import progress
from gramtable.storage.locations import located
from gramtable_pipeline.builds.build import outputs_of, run_build
from gramtable_pipeline.builds.starting import import_stages
from gramtable_pipeline.config import Config
from gramtable_pipeline.inspection.summary import Summary
from gramtable_pipeline.models import encoder
from gramtable_pipeline.sources.finding import hub
from gramtable_pipeline.sources.source import input_files
from gramtable_pipeline.spark.executors import is_local
from gramtable_pipeline.spark.session import LOG_NAME, plain_errors, start_session
from gramtable_pipeline.spark.warming import warm_up
from gramtable_pipeline.writing.files import stamp_of
from gramtable_pipeline.writing.work import work_folder
from gramtable_schemas.errors import Error

_LEAST_PAUSE, _PAUSE_PER_LISTING = 0.2, 5  # in seconds, and as a multiple of the time that a listing takes


class _Superseded(Exception):
    """Ends a build whose passages are published, because a newer edit should not wait for its slow stages."""


def watch(config: Config, last_stage: str | None, show: Callable[[Summary], object]) -> None:
    """Runs until it is interrupted. A first build that fails ends it, and a later one leaves the table serving.

    It lists the inputs again and again, so exactly what a build would read counts, on any file system.
    """
    for name in config.input:
        if name.startswith(hub.PREFIX) or not isinstance(located(name), Path):
            raise Error(f"--watch follows files and folders on this machine, and {name} is elsewhere.")

    def before_stage(done: Collection[str]) -> None:
        if "publish" in done and _listing(config) != built:
            raise _Superseded

    has_built, is_warm, latest = False, False, _listing(config)
    while True:
        built = latest
        try:
            if summary := run_build(config, last_stage, before_stage=before_stage):
                show(summary)
            has_built = True
        except (Error, OSError, _Superseded) as error:
            if (latest := _listing(config)) != built or isinstance(error, _Superseded):
                progress.log("The input has changed again.")
                continue
            if not has_built:
                raise
            progress.log(f"gramtable: error: {error}")
        if (latest := _listing(config)) == built:
            _stand_by(config, is_warm)
            is_warm = True
            progress.log("Watching the input for changes. Ctrl-C stops.")
            latest = _next_listing(config, built)


def _next_listing(config: Config, built: object) -> object:
    """Waits until the listing has changed."""
    while (started := time.perf_counter()) and (listing := _listing(config)) == built:
        time.sleep(max(_LEAST_PAUSE, _PAUSE_PER_LISTING * (time.perf_counter() - started)))
    return listing


def _listing(config: Config) -> object:
    """Returns the files that a build would read, with their sizes and times, or else why it can't."""
    try:
        with redirect_stderr(io.StringIO()):  # the build gives the warnings
            files = (file for name in config.input for file in input_files(name, config.ingest, outputs_of(config)))
            return [(file, stamp_of(file)) for file in files]
    except (Error, OSError) as error:
        return str(error)


def _stand_by(config: Config, is_warm: bool) -> None:
    """Has the workers ready for the next edit, and lets Spark delete its scratch files, which hold the corpus."""
    work = work_folder(config.table, config.work)
    log = (work if isinstance(work, Path) else Path(gettempdir())) / LOG_NAME
    with plain_errors("first", log):
        spark = start_session(log)
        if not is_warm and is_local(spark):
            warm_up(spark, partial(_load_stages_and_encoder, config))
        gc.collect()
        jvm: Any = spark._jvm
        jvm.System.gc()


def _load_stages_and_encoder(config: Config) -> None:
    import_stages()
    if config.recall.embeds(0) or config.embed.max_vectors:
        with suppress(Error):  # a build may do without it
            encoder.encode(config.embed, ["_"], "cpu")
