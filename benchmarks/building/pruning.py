"""Mines orders 1 to 5 with and without pruning by rare trigrams."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.building.common import MIN_COUNT, built, race, summary
from gramtable_pipeline.mining.ngrams import NgramSpec
from gramtable_pipeline.schemas import SELECTED
from gramtable_pipeline.stages.mine import mine


def _shuffled_bytes(spark: Any) -> int:
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return int(context.statusStore().executorSummary("driver").totalShuffleWrite())


def run(corpus: str, scratch: Path, repeats: int) -> None:
    (build, selected), shuffled = built(corpus, scratch, "select"), {}
    documents, tokens = build.read([selected], SELECTED), selected.counts["tokens"]

    def miner(prunes: bool) -> Callable[[], tuple[int, ...]]:
        def count() -> tuple[int, ...]:
            before = _shuffled_bytes(build.spark)
            spec = NgramSpec(build.vocabulary.info.vocab_size, range(1, 6), MIN_COUNT, prunes=prunes)
            result = summary(mine(documents, spec, tokens, build.sizing))
            shuffled[prunes] = (_shuffled_bytes(build.spark) - before) / tokens
            return result

        return count

    race({"one pass": miner(False), "pruned": miner(True)}, repeats)
    print(f"Shuffled bytes per token: {shuffled[False]:.1f} in one pass, and {shuffled[True]:.1f} pruned")
