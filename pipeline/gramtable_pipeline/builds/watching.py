"""Builds again whenever an input changes, with Spark and its workers' models kept running."""

import gc
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import watchfiles

from gramtable.storage.locations import located
from gramtable_pipeline.builds.build import outputs_of, run_build
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.config import Config
from gramtable_pipeline.inspection.summary import Summary
from gramtable_pipeline.models import encoder
from gramtable_pipeline.sources.finding import hub
from gramtable_pipeline.sources.finding.paths import roots_of
from gramtable_pipeline.spark.executors import is_local
from gramtable_pipeline.spark.session import LOG_NAME, plain_errors, start_session
from gramtable_pipeline.spark.warming import warm_up
from gramtable_pipeline.store.work import work_folder
from gramtable_schemas.errors import Error

_TIMEOUT_MILLISECONDS = 200


class _Superseded(Exception):
    """Ends a build whose passages are published, because a newer edit should not wait for its slow stages."""


def watch(config: Config, last_stage: str | None, show: Callable[[Summary], object]) -> None:
    """Runs until it is interrupted. A first build that fails ends it, and a later one leaves the table serving."""

    def before_stage(done: Collection[str]) -> None:
        if changed.is_set() and "publish" in done:
            raise _Superseded

    with _changes(config) as changed:
        is_first = True
        while True:
            changed.clear()
            try:
                if summary := run_build(config, last_stage, before_stage=before_stage):
                    show(summary)
            except _Superseded:
                progress.say("The input has changed again.")
            except (Error, OSError) as error:
                if is_first and not changed.is_set():
                    raise
                progress.say(f"gramtable: error: {error}")
            if not changed.is_set():
                _stand_by(config, is_first)
                progress.say("Watching the input for changes. Ctrl-C stops.")
                changed.wait()
            is_first = False


def _stand_by(config: Config, is_first: bool) -> None:
    """Has the workers ready for the next edit, and lets Spark delete its scratch files, which hold the corpus."""
    work = work_folder(config.table, config.work)
    log = (work if isinstance(work, Path) else Path(gettempdir())) / LOG_NAME
    with plain_errors("first", log):
        spark = start_session(log)
        if is_first and is_local(spark):
            is_needed = config.recall.embeds(0) or config.embed.max_vectors
            warm_up(spark, partial(_load_encoder, config) if is_needed else int)
        gc.collect()
        jvm: Any = spark._jvm
        jvm.System.gc()


def _load_encoder(config: Config) -> None:
    with suppress(Error):  # a build may do without it
        encoder.encode(config.embed, ["_"], "cpu")


@contextmanager
def _changes(config: Config) -> Iterator[threading.Event]:
    """Yields an event that each change to an input sets."""
    for name in config.input:
        if name.startswith(hub.PREFIX) or not isinstance(located(name), Path):
            raise Error(f"--watch follows files and folders on this machine, and {name} is elsewhere.")
    inputs = [Path(str(roots_of(name)[0])) for name in config.input]
    # An editor may save by replacing a file, which only its folder sees.
    files = {path.resolve() for path in inputs if path.is_file()}
    folders, ours = [path.resolve() for path in inputs if path.is_dir()], set(outputs_of(config))
    changed, stop = threading.Event(), threading.Event()

    def matters(_: object, name: str) -> bool:
        path = Path(name)
        inner = (path.relative_to(folder).parts for folder in folders if path.is_relative_to(folder))
        is_read = any(all(part == ".gitignore" or part[0] != "." for part in parts) for parts in inner)
        return path in files or (is_read and ours.isdisjoint([path, *path.parents]))

    def follow(changes: Iterator[Collection[object]]) -> None:
        for found in changes:
            if found:
                changed.set()

    threads = []
    for places, recursive in ((folders, True), ({file.parent for file in files}, False)):
        if places:
            options: dict[str, Any] = {"rust_timeout": _TIMEOUT_MILLISECONDS, "yield_on_timeout": True}
            changes = watchfiles.watch(*places, watch_filter=matters, stop_event=stop, recursive=recursive, **options)
            next(changes)  # it watches from here on, so no edit during the first build is missed
            threads.append(threading.Thread(target=follow, args=[changes], daemon=True))
            threads[-1].start()
    try:
        yield changed
    finally:
        stop.set()
        for thread in threads:
            thread.join()
