"""An evaluation on text, for the terminal."""

from collections.abc import Mapping
from typing import Any

from gramtable.output.wording import columns
from gramtable_pipeline.evaluation.variants import CONTROL_OF

_METRICS = ("perplexity", "accuracy", "completion")
_SUSPECT_SHARE = 0.05


def render_text(result: Mapping[str, Any]) -> str:
    metrics = [metric for metric in _METRICS if result[metric]]
    rows = [["", *metrics], ["bare", *(_value(metric, result[metric]["bare"]) for metric in metrics)]]
    for name, figures in {"memory": result, **result["ablations"]}.items():
        rows.append([name, *(f"{_value(m, figures[m]['memory'])} ({change_of(m, figures[m])})" for m in metrics)])
    seen = result["overlap"]
    lines = [
        columns(rows),
        f"\nOn {result['tokens']:,} tokens and {result['names']:,} entities and terms of {result['documents']:,} "
        "documents. In brackets: the change, and its 95% interval.",
        *(
            f"Perplexity with {half} against {CONTROL_OF[half]}: {change_of('perplexity', figures['perplexity'])}."
            for half, figures in result["beyond_controls"].items()
        ),
        f"{seen['in_longest_ngrams']:.1%} of the tokens end a {seen['order']}-gram of the table, and "
        f"{seen['copied']:.1%} are in passages that seem to be in its corpus."
        + " That inflates the gain: use other text."
        * (seen["copied"] > _SUSPECT_SHARE),
    ]
    return "\n".join(lines)


def change_of(metric: str, figure: Mapping[str, Any]) -> str:
    change = f"{100 * figure['change']:+.1f}{'%' * (metric == 'perplexity')}"
    return (
        "{}, {:+.1f} to {:+.1f}".format(change, *(100 * x for x in figure["interval"]))
        if figure["interval"]
        else change
    )


def _value(metric: str, value: float) -> str:
    return f"{value:.2f}" if metric == "perplexity" else f"{value:.1%}"
