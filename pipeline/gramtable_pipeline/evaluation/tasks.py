"""Compares variants of one model on tasks of lm-evaluation-harness."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.output.wording import columns, printable
from gramtable_pipeline.calibration.intervals import interval, resampled_means
from gramtable_pipeline.evaluation.variants import Variants
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error


def evaluate_tasks(
    model: Any, variants: Variants, tasks: Sequence[str | dict[str, Any]], limit: int | None, batch_size: int = 8
) -> dict[str, Any]:
    """Scores `model` inside each variant's context. The first variant is the baseline.

    `tasks` are the harness's names, YAML files, folders of them, or such files' content. A group whose tasks share a
    metric, such as `mmlu`, counts as one task. `limit` draws a fixed random sample of each.
    """
    if not variants or (limit is not None and limit < 1):
        raise Error("Scoring tasks needs at least one variant, and a limit above 0 or none.")
    with needs_extra("eval", "Scoring tasks"):
        from gramtable_pipeline.evaluation.task_samples import draw_samples
        from gramtable_pipeline.evaluation.task_scoring import TaskScorer, quiet_harness

    scores, tokens = {}, {}
    with quiet_harness():
        with progress.timed("tasks") as activity:
            samples = draw_samples(tasks, limit)
            activity.result = ", ".join(sample.name for sample in samples)
        scorer = TaskScorer(model, batch_size)
        for name, variant in variants.items():
            with variant():
                scores[name] = scorer.scores(samples, name)
            tokens[name] = scorer.tokens
    baseline = next(iter(variants))
    figures = {name: _compared(values, scores[baseline]) for name, values in scores.items()}
    return {
        "baseline": baseline,
        "tokens": tokens,
        "tasks": {
            sample.name: {
                "questions": len(scores[baseline][row]),
                "total": sample.total,
                "metric": sample.metric,
                "variants": {name: figures[name][row] for name in variants},
            }
            for row, sample in enumerate(samples)
        },
        "mean": {"questions": sum(map(len, scores[baseline])), "variants": {n: figures[n][-1] for n in variants}},
    }


def _compared(scores: list[Array], baseline: list[Array]) -> list[dict[str, Any]]:
    """Returns the figures of each task, then of their unweighted mean. The baseline has only scores."""
    means = [float(values.mean()) for values in scores]
    figures: list[dict[str, Any]] = [{"score": score} for score in [*means, float(np.mean(means))]]
    if scores is baseline:
        return figures
    differences = [ours - theirs for ours, theirs in zip(scores, baseline, strict=True)]
    changes = [float(values.mean()) for values in differences]
    # With one seed, tasks of equal size would draw the same rows.
    draws = [resampled_means(values, seed=seed) for seed, values in enumerate(differences)]
    return [
        figure | {"difference": change, "interval": interval(drawn)}
        for figure, change, drawn in zip(
            figures, [*changes, float(np.mean(changes))], [*draws, np.mean(draws, axis=0)], strict=True
        )
    ]


def render_tasks(result: Mapping[str, Any]) -> str:
    """Lays out what `evaluate_tasks` returned as a table."""
    rows = [["task", "questions", "metric", *result["mean"]["variants"]]]
    for name, task in result["tasks"].items():
        size = f"{task['questions']:,} of {task['total']:,}"
        rows.append([printable(name), size, task["metric"], *map(_cell, task["variants"].values())])
    if len(result["tasks"]) > 1:
        rows.append(["mean", f"{result['mean']['questions']:,}", "", *map(_cell, result["mean"]["variants"].values())])
    note = f"\nScores are times 100. In brackets: the difference to {result['baseline']}, and its 95% interval."
    return columns(rows) + note


def _cell(figure: Mapping[str, Any]) -> str:
    if "difference" not in figure:
        return f"{100 * figure['score']:.1f}"
    low, high = (100 * bound for bound in figure["interval"])
    return f"{100 * figure['score']:.1f} ({100 * figure['difference']:+.1f}, {low:+.1f} to {high:+.1f})"
