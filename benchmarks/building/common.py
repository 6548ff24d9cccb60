"""A tokenized corpus in a running Spark, and races."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.turns import seconds_in_turns
from gramtable.output.progress import timed
from gramtable.output.wording import columns
from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable_pipeline.builds.build import sources_of
from gramtable_pipeline.builds.kinds import KINDS
from gramtable_pipeline.builds.runner import run_stages, stages_to_run
from gramtable_pipeline.config import Config, IngestConfig
from gramtable_pipeline.stages.stage import Build
from gramtable_pipeline.writing.work import Output, Work

MIN_COUNT = 2


def built(corpus: str, scratch: Path, stage: str) -> tuple[Build, Output]:
    """Builds up to a stage, in a work folder that the benchmarks share."""
    config = Config(input=(corpus,), ingest=IngestConfig(held_out=0))
    work = Work(scratch / "shared", scratch / "unused")
    build = Build(config, sources_of(config), work, load_tokenizer(config.model))
    return build, run_stages(stages_to_run(KINDS["phrases"], config, stage), build)[stage].outputs[0]


def summary(counted: DataFrame) -> tuple[int, ...]:
    """Sums the counts, which forces the work and shows whether two contenders agree."""
    sums = counted.agg(F.count("*"), F.sum("count"), F.sum(F.col("count") * F.col("count"))).collect()[0]
    counted.sparkSession.catalog.clearCache()
    return tuple(sums)


def race(contenders: dict[str, Callable[[], Any]], repeats: int) -> None:
    """Times the contenders in turns. Those that return a result must agree on it."""
    results = set()

    def enter(name: str) -> None:
        with timed(name):
            results.add(contenders[name]())

    seconds = seconds_in_turns([partial(enter, name) for name in contenders], repeats)
    if len(results - {None}) > 1:
        raise SystemExit(f"The contenders disagree: {results}")
    medians = list(map(statistics.median, seconds))
    rows = [
        (name, f"{median:.1f}", f"{medians[0] / median:.2f}x", " ".join(f"{value:.1f}" for value in own))
        for name, median, own in zip(contenders, medians, seconds, strict=True)
    ]
    print(columns([("", "median s", "speed", "runs"), *rows]))
