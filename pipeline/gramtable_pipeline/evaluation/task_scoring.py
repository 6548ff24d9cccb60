"""Has the harness score a loaded model, question by question and without its own output."""

import functools
import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import datasets
import numpy as np
from jinja2 import TemplateError
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM, tqdm
from transformers import set_seed

from gramtable.output import progress
from gramtable.output.wording import describe
from gramtable.pretrained.loading import auto_tokenizer
from gramtable_pipeline.evaluation.task_samples import Sample
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_SEED = 1234  # the harness's own default


@contextmanager
def quiet_harness() -> Iterator[None]:
    """Silences the harness's logs and progress bars.

    The harness has no switch for its bars, and silencing stderr would hide our progress too.
    """
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("lm_eval", "datasets")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if not datasets.are_progress_bars_disabled():
            datasets.disable_progress_bars()
            stack.callback(datasets.enable_progress_bars)
        for module in ("lm_eval.api.task", "lm_eval.api.model", "lm_eval.models.huggingface"):
            stack.enter_context(patch(f"{module}.tqdm", functools.partial(tqdm, file=io.StringIO())))
        stack.enter_context(redirect_stdout(io.StringIO()))
        yield


class TaskScorer:
    """Scores the model as it is at each call, with whatever is attached then."""

    def __init__(self, model: Any, batch_size: int) -> None:
        tokenizer = auto_tokenizer(model.name_or_path)
        self._model = model
        self._harness_model = HFLM(model, backend="causal", tokenizer=tokenizer, batch_size=batch_size)
        self.tokens = 0  # fed by the latest call, padding included

    def scores(self, samples: Sequence[Sample], label: str) -> list[Array]:
        """Returns each sample's metric on each of its questions."""
        tasks = {name: task for sample in samples for name, task in sample.tasks.items()}
        documents = {name: numbers for sample in samples for name, numbers in sample.documents.items()}
        # Scores pair up only if every call gets the same few-shot examples and random draws.
        set_seed(_SEED)
        for task in tasks.values():
            task.set_fewshot_seed(_SEED)
        self.tokens = 0
        with (
            self._model.register_forward_pre_hook(self._count, with_kwargs=True),
            progress.timed(label, lambda: f"{self.tokens:,} tokens") as activity,
        ):
            try:  # all tasks at once, because the harness batches by length
                logged = evaluate(self._harness_model, {"tasks": tasks}, samples=documents, bootstrap_iters=0)
            except TemplateError as error:
                raise Error(f"A task's template does not fit all of its questions: {error}. Correct it.") from error
            except (AssertionError, TypeError, ValueError) as error:
                raise Error(
                    f"The harness can't score a question ({error!r}). Check that each has choices, and that they fit "
                    "the model's context."
                ) from error
            activity.result = describe({"questions": sum(map(len, documents.values())), "tokens": self.tokens})
        return [
            np.concatenate([_values(name, logged["samples"][name], sample.metric) for name in sample.tasks])
            for sample in samples
        ]

    def _count(self, _model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tokens += (args[0] if args else kwargs["input_ids"]).numel()


def _values(task: str, records: list[dict[str, Any]], metric: str) -> Array:
    """Reads each question's metric from the harness's log.

    A task with several filters logs each question once for each. The first filter counts.
    """
    values = np.array([record.get(metric) for record in records if record["filter"] == records[0]["filter"]], float)
    if not np.isfinite(values).all():
        raise Error(f"The task '{task}' gave no number for {metric} on some questions. Check its `metric_list`.")
    return values
