"""Runs the build's benchmarks on a corpus."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from gramtable_pipeline.spark.session import LOG_NAME, start_session

COLD = ("kenlm", "default", "edits", "large_edits", "demo", "scaling", "entries")  # they run the command
IN_ONE_SESSION = ("counting", "whole", "embedding", "passages", "pruning")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", nargs="+", choices=COLD + IN_ONE_SESSION, default=COLD + IN_ONE_SESSION)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    for name in (name for name in COLD + IN_ONE_SESSION if name in arguments.only):
        if name in IN_ONE_SESSION:
            os.environ["SPARK_DRIVER_MEMORY"] = "10g"  # the peer's hash tables would spill in less
            os.environ["_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=4 -Xmn3g"  # and it counts in the JVM
            spark = start_session(Path(scratch, LOG_NAME))
            spark.conf.set("spark.sql.shuffle.partitions", 8 * spark.sparkContext.defaultParallelism)
            spark.conf.set("spark.sql.codegen.wholeStage", True)
        print(f"\n{name}", flush=True)
        import_module(f"benchmarks.building.{name}").run(arguments.corpus, Path(scratch), arguments.repeats)
