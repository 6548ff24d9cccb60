"""A tokenized corpus in a running Spark, and races."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.turns import seconds_in_turns
from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable_pipeline.builds.corpus import sources_of
from gramtable_pipeline.builds.phrases import PhraseBuild
from gramtable_pipeline.cli.output.progress import timed
from gramtable_pipeline.cli.output.wording import columns
from gramtable_pipeline.config import Config, IngestConfig
from gramtable_pipeline.store.work import Work

MIN_COUNT = 2


def lazy_build(corpus: str, scratch: Path) -> PhraseBuild:
    config = Config(input=(corpus,), ingest=IngestConfig(held_out=0))
    work = Work(scratch / "shared", scratch / "unused")
    return PhraseBuild(config, sources_of(config), work, load_tokenizer(config.model))


def summary(counted: DataFrame) -> tuple[int, ...]:
    """It forces the work, and shows whether two count the same."""
    sums = counted.agg(F.count("*"), F.sum("count"), F.sum(F.col("count") * F.col("count"))).collect()[0]
    counted.sparkSession.catalog.clearCache()
    return tuple(sums)


def race(contenders: dict[str, Callable[[], Any]], repeats: int) -> None:
    """Those that return a result must agree on it."""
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
