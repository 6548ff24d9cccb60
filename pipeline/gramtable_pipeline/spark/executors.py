"""What the executors need: our packages, the build's folders, and a bucket's credentials."""

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location
from gramtable_pipeline.spark.frames import Sizing, batch_of, map_items
from gramtable_pipeline.writing.access import User
from gramtable_pipeline.writing.work import checksums
from gramtable_schemas.errors import Error

_PACKAGES = (
    *("gramtable_pipeline", "gramtable", "gramtable_schemas", "numpy", "pandas", "pyarrow", "lmdb", "xxhash"),
    *("zstandard", "tokenizers", "faiss", "torch", "transformers", "sentence_transformers"),
)
_FOR_BUCKETS = ("obstore", "botocore")
_MOST_PROBES = 256
_CHECKSUMS = pa.schema([("number", pa.int64()), ("checksum", pa.string())])
_CHECKSUMMED_PER_TASK = 1 << 30
# These mean the same on every machine. Others name a machine's own files or its role.
_PORTABLE_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED", "AZURE_STORAGE_"),
)
_ALL_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_")


def is_local(spark: SparkSession) -> bool:
    master = str(spark.sparkContext.master)
    return master == "local" or master.startswith("local[")


@contextmanager
def passing_on_credentials(spark: SparkSession) -> Iterator[None]:
    """Gives the block's Python tasks the driver's variables for buckets, where `spark.executorEnv` doesn't set them.

    They travel with the tasks, as Spark's own S3 keys do, and so appear in no setting or log.
    """
    environment = spark.sparkContext.environment
    wanted = _ALL_VARIABLES if is_local(spark) else _PORTABLE_VARIABLES
    added = {name: value for name, value in os.environ.items() if name.startswith(wanted) and name not in environment}
    if "AWS_ACCESS_KEY_ID" in environment:
        added.pop("AWS_SESSION_TOKEN", None)  # it belongs to the driver's keys
    environment.update(added)
    try:
        yield
    finally:
        for name in added:
            environment.pop(name, None)


def check_executors(spark: SparkSession, files: Sequence[Location]) -> set[User]:
    """Refuses executors that lack a package or can't read the files. Returns their users but the driver's.

    It sends a task for each core. An executor that joins later is not checked.
    """
    uses_bucket = any(isinstance(file, BucketPath) for file in files)
    packages = [name for name in _PACKAGES + _FOR_BUCKETS * uses_bucket if find_spec(name)]
    pickled = pickle.dumps(files)

    def probe(_: int) -> tuple[str, tuple[int, tuple[int, ...]]]:  # it may use nothing of ours before the check
        import importlib.util
        import socket
        import sys

        here, user = f"The executor on {socket.gethostname()}", (os.getuid(), (os.getgid(), *os.getgroups()))
        if missing := [name for name in packages if not importlib.util.find_spec(name)]:
            return (
                f"{here} lacks {', '.join(missing)} in its Python, {sys.executable}. Install gramtable on every "
                "machine, or choose a Python that has it with spark.pyspark.python."
            ), user
        from gramtable_pipeline.spark.executors import unreadable

        problem = unreadable(pickle.loads(pickled))
        return problem and f"{here} {problem}", user

    tasks = min(spark.sparkContext.defaultParallelism, _MOST_PROBES)
    answers = spark.sparkContext.parallelize(range(tasks), tasks).map(probe).collect()
    if problems := [problem for problem, _ in answers if problem]:
        raise Error(problems[0])
    return {User(*user) for _, user in answers if user[0] != os.getuid()}


def checksums_on_executors(spark: SparkSession, files: list[Path]) -> list[str]:
    def checksum(own: list[tuple[int, Path]]) -> Iterator[pa.RecordBatch]:
        numbers, paths = zip(*own, strict=True) if own else ((), ())
        yield batch_of(_CHECKSUMS, number=numbers, checksum=checksums(paths))

    items = [((number, file), file.stat().st_size) for number, file in enumerate(files)]
    tasks = Sizing(spark.sparkContext.defaultParallelism).partitions(sum(n for _, n in items), _CHECKSUMMED_PER_TASK)
    return [found for _, found in sorted(map_items(spark, items, tasks, checksum, _CHECKSUMS).collect())]


def unreadable(files: Sequence[Location]) -> str:
    for file in files:
        try:
            file.with_name(file.name).open("rb").close()  # a new path, for which a store is really asked
        except OSError as error:
            remedy = "Every machine needs it at that path. Corpora and tables may be in a bucket instead." * isinstance(
                file, Path
            )
            return f"can't read {file}: {error.strerror}. {remedy or 'Check its endpoint and credentials.'}"
        except Error as error:
            return f"can't read {file}. {error}"
    return ""
