"""Which GPU a task uses, for the stages that run a model on the executors."""

from pyspark import TaskContext
from pyspark.sql import SparkSession


def _visible() -> int:
    import torch

    return torch.cuda.device_count()


def tasks_for(spark: SparkSession, wanted: int) -> int:
    """Limits a local Spark's tasks to its GPUs, because each worker would load its own copy of the model."""
    return (str(spark.sparkContext.master).startswith("local") and _visible()) or wanted


def granted() -> str:
    """Returns the device that Spark scheduled this task on, or else the worker's next GPU in turn."""
    task = TaskContext.get()
    assert task is not None
    if "gpu" in task.resources():
        return f"cuda:{task.resources()['gpu'].addresses[0]}"
    return f"cuda:{task.partitionId() % gpus}" if (gpus := _visible()) else "cpu"
