"""Questions whose paragraphs are in the table, and questions whose paragraphs are not."""

import json
from typing import Any

import datasets
import numpy as np

import gramtable
from benchmarks.quality.common import layers_run_once
from benchmarks.quality.tasks import definition_of, records_in
from benchmarks.recall.setup import BASE, LARGER, Row, Setup
from gramtable_pipeline.evaluation.answering import evaluate_questions, replies_to
from gramtable_pipeline.evaluation.questions import f1
from gramtable_pipeline.evaluation.tasks import evaluate_tasks
from gramtable_pipeline.evaluation.variants import with_and_without
from gramtable_schemas.arrays import Array

SAMPLE, SCIQ_QUESTIONS = 200, 500


def _asked(setup: Setup, name: str, most: int | None) -> list[dict[str, Any]]:
    """Also leaves the replies in a file, to be read."""
    with setup.table() as table:
        model, questions = setup.model(name), setup.questions(most)
        result = evaluate_questions(model, table, questions, with_and_without(model, table), chat=False)
    (setup.out / f"replies-{name.split('/')[-1]}.json").write_text(json.dumps([questions, result], indent=1))
    return list(result["variants"].values())


def _f1_row(label: str, figures: list[dict[str, Any]]) -> Row:
    count = len(figures[0]["replies"])
    return [f"{label}: F1 on {count}", *(f"{100 * own['f1']:.1f} ± {100 * own['f1_error']:.1f}" for own in figures)]


def questions(setup: Setup) -> list[Row]:
    return [_f1_row("Questions, 135M", _asked(setup, BASE, None))]


def larger(setup: Setup) -> list[Row]:
    return [_f1_row("Questions, 360M", _asked(setup, LARGER, SAMPLE))]


def _scores(setup: Setup, model: Any, most: int | None) -> Array:
    asked = setup.questions(most)
    replies = replies_to(model, asked, [""] * len(asked), False, "answering")
    return np.array([100 * f1(reply, each.answers) for reply, each in zip(replies, asked, strict=True)])


def _change(before: Array, after: Array) -> str:
    return f"{after.mean():.1f}; {(after - before).mean():+.1f} ± {(after - before).std() / len(after) ** 0.5:.1f}"


def absent(setup: Setup) -> list[Row]:
    bare = _scores(setup, model := setup.model(BASE), SAMPLE)
    with setup.table("arxiv") as table, gramtable.attach(model, table):
        change = _change(bare, _scores(setup, model, SAMPLE))
    label = f"Questions with the arXiv table, which lacks their paragraphs: F1 on {SAMPLE}"
    return [[label, f"{bare.mean():.1f}", change, ""]]


def tenfold(setup: Setup) -> list[Row]:
    model, scores = setup.model(BASE), []
    for name in ("tenth", "mixed"):
        with setup.table(name) as table, gramtable.attach(model, table):
            scores.append(_scores(setup, model, None))
    label = f"Questions with a tenth of the unrelated text, and then with all: F1 on {len(scores[0])}"
    return [[label, "", f"{scores[0].mean():.1f}, then {_change(*scores)}", ""]]


def sciq(setup: Setup) -> list[Row]:
    """The harness's prompt has the support text, so that is emptied."""
    records = records_in(setup.data / "benchmarks/sciq_validation.jsonl.zst")
    data = datasets.Dataset.from_list([record | {"support": ""} for record in records])
    definition = definition_of("sciq", setup.data / "benchmarks") | {"custom_dataset": lambda **_: {"test": data}}
    with setup.table() as table, layers_run_once(model := setup.model(BASE)):
        result = evaluate_tasks(model, with_and_without(model, table), [definition], SCIQ_QUESTIONS)
    scores = (f"{own['score']:.1%}" for own in result["tasks"]["sciq"]["variants"].values())
    return [[f"SciQ with no support text in the prompt: accuracy on {SCIQ_QUESTIONS}", *scores, ""]]
