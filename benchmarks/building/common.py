"""A tokenized corpus in a running Spark, and races."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable.model.tokenizer import load_tokenizer
from gramtable_pipeline.builds.corpus import sources_of
from gramtable_pipeline.builds.phrases import PhraseBuild
from gramtable_pipeline.config import Config, IngestConfig
from gramtable_pipeline.progress import say
from gramtable_pipeline.wording import columns
from gramtable_pipeline.work import Work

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
    """The first round warms up. Those that return a result must agree on it."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = set()
    for _ in range(1 + repeats):
        for name, run in contenders.items():
            started = time.perf_counter()
            results.add(run())
            seconds[name].append(time.perf_counter() - started)
            say(f"{name}: {seconds[name][-1]:.1f} s")
    if len(results - {None}) > 1:
        raise SystemExit(f"The contenders disagree: {results}")
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    peer = next(iter(medians.values()))
    rows = [
        (name, f"{median:.1f}", f"{peer / median:.2f}x", " ".join(f"{value:.1f}" for value in seconds[name][1:]))
        for name, median in medians.items()
    ]
    print(columns([("", "median s", "speed", "runs"), *rows]))
