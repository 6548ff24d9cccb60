"""The Spark session: the one that spark-submit set up, or an embedded one sized to this machine."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from gramtable_pipeline.spark.interrupts import restoring_interrupt_handler
from gramtable_pipeline.spark.java import java_home
from gramtable_schemas.errors import Error

_GIB = 1 << 30
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")
_CGROUP_CPU = Path("/sys/fs/cgroup/cpu.max")


def start_session(log: Path) -> SparkSession:
    """Returns the active session, or starts one. PySpark's handler of Ctrl-C is not kept: see `interruptible`."""
    if active := SparkSession.getActiveSession():
        return active
    builder = SparkSession.builder.appName("gramtable")
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # started by spark-submit, whose settings stand
        with restoring_interrupt_handler():
            return builder.getOrCreate()
    os.environ["JAVA_HOME"] = str(java_home())
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with _stderr_to(log), restoring_interrupt_handler():
        return builder.config(map=_local_settings()).getOrCreate()


def local_cores() -> int:
    return max(1, min(_core_count(), _memory_bytes() // (2 * _GIB)))  # a Python worker may need 1.5 GiB


def _local_settings() -> dict[str, str | int | float | bool | None]:
    cores = local_cores()
    heap = max(1, min(cores + 1, _memory_bytes() // (4 * _GIB)))
    return {
        "spark.master": f"local[{cores}]",
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", f"{heap}g"),
        "spark.sql.shuffle.partitions": cores,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }


def _memory_bytes() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no container, or no limit
        memory = min(memory, int(_CGROUP_MEMORY.read_text()))
    return memory


def _core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _CGROUP_CPU.read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


@contextmanager
def _stderr_to(log: Path) -> Iterator[None]:
    """Sends stderr to a file during the block. The JVM and its workers inherit that, and keep it afterwards."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with log.open("wb") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def uri(path: Path) -> str:
    """Names a path as local, because executors open it with plain file calls and Spark would look on HDFS."""
    return f"file://{path}"


def read_parquet(spark: SparkSession, schema: str, *folders: Path) -> DataFrame:
    return spark.read.schema(schema).parquet(*(re.sub(r"[][{}*?\\]", r"\\\g<0>", uri(path)) for path in folders))


def task_progress(spark: SparkSession) -> str:
    with suppress(Py4JError, OSError):  # if the JVM is gone, the stage reports it
        tracker = spark.sparkContext.statusTracker()
        stages = [info for stage in tracker.getActiveStageIds() if (info := tracker.getStageInfo(stage))]
        return ", ".join(f"{info.numCompletedTasks} of {info.numTasks} tasks" for info in stages)
    return ""


@contextmanager
def plain_errors(stage: str) -> Iterator[None]:
    """Digs the cause out of the stack traces in which Spark wraps a task's failure."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        report = str(error)
        if ours := re.search(rf"^{re.escape(Error.__module__)}\.\w+: (.*)", report, re.MULTILINE):
            raise Error(ours[1]) from error
        causes = re.findall(r"^(?:Caused by: |: )?([\w.]*(?:Error|Exception)\b.*)", report, re.MULTILINE)
        cause = (causes or report.strip().splitlines() or [type(error).__name__])[-1]
        raise Error(
            f"The {stage} stage failed: {cause[:500]}\nSpark's log has the details (spark.log in the work folder, "
            "unless you used spark-submit). A rerun resumes from this stage."
        ) from error
