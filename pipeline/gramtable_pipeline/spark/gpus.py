"""Which GPU a task uses, for the stages that run a model on the executors."""

from pyspark import TaskContext
from pyspark.sql import SparkSession

_ANY_GPU = ("auto", "cuda")


def _visible() -> int:
    import torch

    return torch.cuda.device_count()


def tasks_for(spark: SparkSession, device: str, wanted: int) -> int:
    """Limits a local Spark's tasks to its GPUs, because each worker would load its own copy of the model."""
    if device == "cpu" or not str(spark.sparkContext.master).startswith("local"):
        return wanted
    return (_visible() or wanted) if device in _ANY_GPU else 1


def granted(device: str) -> str:
    """Returns the `device` if it names one, or else this task's GPU: by Spark's schedule, or the worker's in turn."""
    if device not in _ANY_GPU:
        return device
    task = TaskContext.get()
    assert task is not None
    if "gpu" in task.resources():
        return f"cuda:{task.resources()['gpu'].addresses[0]}"
    return f"cuda:{task.partitionId() % gpus}" if (gpus := _visible()) else "cpu"
