"""The Spark session: the one that spark-submit set up, or an embedded one sized to this machine."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyspark
from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from gramtable_pipeline.java import check_java, check_spark, java_home
from gramtable_pipeline.spark.interrupts import restoring_interrupt_handler
from gramtable_schemas.errors import Error

NO_CONNECT = (
    "gramtable can't build through Spark Connect, because it needs a SparkContext. Use spark-submit or a classic "
    "session, without SPARK_REMOTE. On Databricks, choose the Dedicated access mode."
)
LOG_NAME = "spark.log"
_EMBEDDED = "spark.gramtable.embedded"
# The JVM only moves cells, so its optimizing compiler and its concurrent collector would just take cores from Python.
# It loads only Spark's own classes, and starts sooner if it doesn't verify them.
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseParallelGC -Xmn256m -XX:+UseTransparentHugePages "
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_JAVA_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
_GIB = 1 << 30
_ZEN_4 = r"AuthenticAMD\ncpu family\s*: 25\n"  # it emulates a store that the sort needs, and takes five times as long
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")
_CGROUP_CPU = Path("/sys/fs/cgroup/cpu.max")


def start_session(log: Path) -> SparkSession:
    """Returns the active session, or starts one. PySpark's handler of Ctrl-C is not kept: see `interruptible`."""
    if active := active_session():
        return active
    builder = SparkSession.builder.appName("gramtable")
    if "PYSPARK_GATEWAY_PORT" in os.environ or _has_context():  # spark-submit's or the program's settings stand
        pyspark.SparkContext._ensure_initialized()  # only connects to the JVM: on the wrong Java, no session starts
        _check_java()
        with restoring_interrupt_handler():
            return builder.getOrCreate()
    os.environ["JAVA_HOME"] = str(java_home())
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with _stderr_to(log), restoring_interrupt_handler():
        return builder.config(map=_local_settings()).getOrCreate()


def active_session() -> SparkSession | None:
    """Returns this thread's session, or else the program's. It refuses a Spark that can't build a table."""
    check_spark()
    if os.environ.get("SPARK_REMOTE") or "SPARK_CONNECT_MODE_ENABLED" in os.environ:
        raise Error(NO_CONNECT)
    try:
        session = SparkSession.active()
    except pyspark.errors.PySparkRuntimeError:
        return None
    if type(session).__module__.startswith("pyspark.sql.connect"):
        raise Error(NO_CONNECT)
    _check_java()
    return session


@contextmanager
def stopping_new_session() -> Iterator[None]:
    """Stops an embedded session that the block starts, so that the program's next one has its own settings."""
    had_context = _has_context()
    try:
        yield
    finally:
        if not had_context and _has_context() and is_embedded(session := SparkSession.active()):
            jvm: Any = session._jvm
            session.stop()
            for name in _local_settings():  # the JVM lives on, and has them as its defaults
                jvm.System.clearProperty(name)
            jvm.System.setProperty("spark.master", "local[*]")


def _has_context() -> bool:
    return pyspark.SparkContext._active_spark_context is not None


def is_embedded(spark: SparkSession) -> bool:
    return spark.sparkContext.getConf().contains(_EMBEDDED)


def _check_java() -> None:
    jvm: Any = pyspark.SparkContext._jvm
    check_java(jvm.System.getProperty("java.specification.version"), pyspark.__version__)


def local_cores() -> int:
    return max(1, min(_core_count(), _memory_bytes() // (2 * _GIB)))  # a Python worker may need 1.5 GiB


def _local_settings() -> dict[str, str | int | float | bool | None]:
    cores = local_cores()
    heap = max(1, min(cores + 1, _memory_bytes() // (4 * _GIB)))
    has_collector = any("GC" in os.environ.get(name, "") for name in _JAVA_VARIABLES)
    return {
        "spark.master": f"local[{cores}]",
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", f"{heap}g"),
        "spark.sql.shuffle.partitions": cores,
        _EMBEDDED: True,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        # A JVM refuses to start with two collectors, so the user's own options stand.
        "spark.driver.extraJavaOptions": "" if has_collector else _JAVA_OPTIONS,
        # Stages size their own tasks, and their queries are too small to repay planning again or compiling.
        "spark.sql.adaptive.enabled": False,
        "spark.sql.codegen.wholeStage": False,
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        # Each of these takes a little off every job, and a small build is little else.
        "spark.python.unix.domain.socket.enabled": True,
        "spark.python.sql.dataFrameDebugging.enabled": False,
        "spark.sql.artifact.isolation.enabled": False,
        **{f"spark.executorEnv.{name}": value for name, value in _worker_variables().items() if name not in os.environ},
    }


def _worker_variables() -> dict[str, str]:
    """Keeps glibc from handing back each large array's pages, and NumPy from AVX-512 where that sorts slowly."""
    variables = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
    with suppress(OSError):
        if re.search(_ZEN_4, Path("/proc/cpuinfo").read_text()):
            found = np.show_config("dicts")["SIMD Extensions"].get("found", ())
            variables["NPY_DISABLE_CPU_FEATURES"] = " ".join(name for name in found if re.match("AVX512|X86_V4", name))
    return variables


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


def task_progress(spark: SparkSession) -> str:
    """Counts the tasks of the running jobs, also those that wait for a shuffle."""
    with suppress(Py4JError, OSError):  # if the JVM is gone, the stage reports it
        tracker = spark.sparkContext.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getActiveJobsIds()))
        stages = [info for job in jobs for stage in job.stageIds if (info := tracker.getStageInfo(stage))]
        if stages:
            return f"{sum(info.numCompletedTasks for info in stages)} of {sum(info.numTasks for info in stages)} tasks"
    return ""


@contextmanager
def plain_errors(stage: str, log: object) -> Iterator[None]:
    """Digs the cause out of the stack traces in which Spark wraps a task's failure."""
    try:
        yield
    except (pyspark.errors.PySparkException, Py4JError) as error:
        report = str(error)
        if ours := re.search(rf"^{re.escape(Error.__module__)}\.\w+: (.*)", report, re.MULTILINE):
            raise Error(ours[1]) from error
        if missing := re.search(r"^ModuleNotFoundError: No module named '(\w+)", report, re.MULTILINE):
            raise Error(f"An executor's Python lacks {missing[1]}. Install gramtable on every machine.") from error
        causes = re.findall(r"^(?:Caused by: |: )?([\w.]*(?:Error|Exception)\b.*)", report, re.MULTILINE)
        cause = (causes or report.strip().splitlines() or [type(error).__name__])[-1]
        raise Error(
            f"The {stage} stage failed: {cause[:500]}\nSpark's log has the details ({log}, unless you used "
            "spark-submit or a session of your own). A rerun resumes from this stage."
        ) from error
