"""Finds the harness's tasks by name, file or folder, and draws a fixed sample of each."""

import difflib
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lm_eval.api.metrics import mean
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from gramtable_schemas.errors import Error

_SUFFIXES = (".yaml", ".yml")
_PREFERRED_METRICS = ("acc_norm", "acc")


@dataclass(frozen=True)
class Sample:
    """A row of the results: one task, or the pooled tasks of a group such as MMLU's subjects."""

    name: str
    metric: str
    total: int
    tasks: dict[str, Any]
    documents: dict[str, list[int]]


def draw_samples(specs: Sequence[str | dict[str, Any]], limit: int | None) -> list[Sample]:
    """Draws each task's questions. A spec is a name, a YAML file, a folder of them, or such a file's content."""
    if not specs:
        raise Error("No task was given. Name one of the harness's, such as piqa, or a task's YAML file.")
    samples, seen = [], set[str]()
    for name, tasks in (row for spec in specs for row in _rows(spec)):
        if twice := seen & {name, *tasks}:
            raise Error(f"The task '{min(twice)}' is given twice. Leave one out, or rename it.")
        seen |= {name, *tasks}
        samples.append(_draw(name, tasks, limit))
    return samples


def _rows(spec: str | dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(spec, dict):
        yield from _load(TaskManager(include_defaults=False), spec, spec.get("task"))
    elif (path := Path(spec)).is_file():
        yield from _file_rows(path)
    elif files := sorted(file for file in path.glob("*") if file.suffix in _SUFFIXES):
        # The others are templates, or groups of these same tasks.
        if not (files := [file for file in files if isinstance(_read(file).get("task"), str)]):
            raise Error(f"No YAML file in {path} defines a task. Give each task's file a `task:` line with its name.")
        yield from (row for file in files for row in _file_rows(file))
    elif path.suffix in _SUFFIXES or len(path.parts) != 1 or path.is_absolute():
        raise Error(f"Found no task file at '{spec}'. Give a task's YAML file, or a folder that holds some.")
    elif spec in _harness_tasks().all_tasks:
        yield from _load(_harness_tasks(), spec, spec)
    else:
        close = difflib.get_close_matches(spec, _harness_tasks().all_tasks)
        raise Error(
            f"'{spec}' is not a task of the harness, a YAML file or a folder of them. "
            + (f"Did you mean {' or '.join(close)}? " if close else "")
            + "For the names run: lm-eval ls tasks"
        )


@functools.cache
def _harness_tasks() -> Any:
    """Reads thousands of files, so only names pay for it."""
    return TaskManager()


def _file_rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    config = _read(path)
    if "task" not in config:
        raise Error(f"{path} defines no task. Give it a `task:` line with the task's name.")
    # A group names its tasks, which are beside it or the harness's own.
    manager = TaskManager(include_path=path.parent) if "group" in config else TaskManager(include_defaults=False)
    return _load(manager, str(path), path)


def _read(path: Path) -> dict[str, Any]:
    with _loading(path):
        return dict(load_yaml(path, resolve_func=False))


def _load(manager: Any, spec: str | dict[str, Any], label: object) -> list[tuple[str, dict[str, Any]]]:
    with _loading(label):
        loaded = manager.load([spec])
    tasks = loaded["tasks"]
    if not tasks:
        raise Error(f"The group '{label}' has no tasks. List them under `task:`.")
    if len({_metric(name, task) for name, task in tasks.items()}) == 1 and loaded["groups"]:
        return [(next(iter(loaded["groups"])), tasks)]
    return [(name, {name: task}) for name, task in tasks.items()]


@contextmanager
def _loading(label: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a task runs its own templates and code, which may raise anything
        raise Error(
            f"Could not load the task '{label}': {type(error).__name__}: {error}\n"
            "Check its definition, and that its data is on this machine or can be downloaded."
        ) from error


def _metric(name: str, task: Any) -> str:
    if getattr(task, "UNSAFE_CODE", False) or getattr(task, "MULTIMODAL", False):
        raise Error(f"The task '{name}' runs generated code, or needs more than text. Use the harness's own command.")
    means = [metric for metric, aggregate in task.aggregation().items() if aggregate is mean]
    if not means:
        raise Error(
            f"The task '{name}' has no metric that is a mean over its questions, so it can't be compared in pairs. "
            "Add one with `aggregation: mean`, or use the harness's own command."
        )
    return str(next((metric for metric in _PREFERRED_METRICS if metric in means), means[0]))


def _draw(name: str, tasks: dict[str, Any], limit: int | None) -> Sample:
    """Takes the start of one fixed shuffle, so that a larger sample holds the smaller."""
    everything = [(part, number) for part, task in tasks.items() for number in range(len(task.eval_docs))]
    documents: dict[str, list[int]] = {}
    for place in sorted(np.random.default_rng(0).permutation(len(everything))[:limit]):
        part, number = everything[place]
        documents.setdefault(part, []).append(number)
    metric = _metric(*next(iter(tasks.items())))
    return Sample(name, metric, len(everything), {part: tasks[part] for part in documents}, documents)
