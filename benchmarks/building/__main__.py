"""Runs the build's benchmarks on a corpus."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.building import counting, embedding, pruning, scaling, whole
from gramtable_pipeline.spark.session import start_session

PARTS = {
    "counting": counting.run,
    "whole": whole.run,
    "embedding": embedding.run,
    "pruning": pruning.run,
    "scaling": scaling.run,
    "entries": scaling.many_entries,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
arguments = parser.parse_args()
os.environ["SPARK_DRIVER_MEMORY"] = "10g"  # the peer's hash tables would spill, or starve the collector, in less
with tempfile.TemporaryDirectory() as scratch:
    spark = start_session(Path(scratch) / "spark.log")
    spark.conf.set("spark.sql.shuffle.partitions", 8 * spark.sparkContext.defaultParallelism)
    for name in arguments.only:
        print(f"\n{name}", flush=True)
        PARTS[name](arguments.corpus, Path(scratch), arguments.repeats)
