"""Questions whose paragraphs are in the table, and questions whose paragraphs are not."""

import json
from typing import Any

import datasets
import numpy as np

from benchmarks.quality.common import layers_run_once
from benchmarks.quality.tasks import definition_of, records_in
from benchmarks.recall.setup import BASE, INSTRUCT, LARGER, Row, Setup, half_model
from gramtable_pipeline.evaluation.answering import evaluate_questions, replies_to
from gramtable_pipeline.evaluation.questions import f1
from gramtable_pipeline.evaluation.tasks import evaluate_tasks
from gramtable_pipeline.evaluation.variants import with_and_without

SAMPLE, CHATS, SCIQ_QUESTIONS = 200, 100, 500


def _asked(setup: Setup, name: str, most: int | None, chat: bool = False) -> list[dict[str, Any]]:
    """Also leaves the replies in a file, to be read."""
    with setup.table() as table:
        model, questions = half_model(name), setup.questions(most)
        result = evaluate_questions(model, table, questions, with_and_without(model, table), chat)
    (setup.out / f"replies-{name.split('/')[-1]}.json").write_text(json.dumps([questions, result], indent=1))
    return list(result["variants"].values())


def _f1_row(label: str, figures: list[dict[str, Any]]) -> Row:
    count = len(figures[0]["replies"])
    return [f"{label}: F1 on {count}", *(f"{100 * own['f1']:.1f} ± {100 * own['f1_error']:.1f}" for own in figures)]


def questions(setup: Setup) -> list[Row]:
    return [_f1_row("Questions, 135M", _asked(setup, BASE, None))]


def larger(setup: Setup) -> list[Row]:
    return [_f1_row("Questions, 360M", _asked(setup, LARGER, SAMPLE))]


def chat(setup: Setup) -> list[Row]:
    shares = (f"{own['holds_answer']:.0%}" for own in _asked(setup, INSTRUCT, CHATS, chat=True))
    return [[f"Chat, 135M-Instruct: of {CHATS} replies, those that hold the answer", *shares]]


def absent(setup: Setup) -> list[Row]:
    model, asked, scores = half_model(BASE), setup.questions(SAMPLE), []
    with setup.table("arxiv") as table:
        for name, variant in with_and_without(model, table).items():
            with variant():
                replies = replies_to(model, asked, [""] * len(asked), False, name)
            scores.append(100 * np.array([f1(reply, each.answers) for reply, each in zip(replies, asked, strict=True)]))
    error = (scores[1] - scores[0]).std() / len(asked) ** 0.5
    label = f"Questions with the arXiv table, which lacks their paragraphs: F1 on {SAMPLE}"
    return [[label, f"{scores[0].mean():.1f}", f"{scores[1].mean():.1f}; the change ± {error:.1f}", ""]]


def sciq(setup: Setup) -> list[Row]:
    """The harness's prompt has the support text, so that is emptied."""
    records = records_in(setup.data / "benchmarks/sciq_validation.jsonl.zst")
    data = datasets.Dataset.from_list([record | {"support": ""} for record in records])
    definition = definition_of("sciq", setup.data / "benchmarks") | {"custom_dataset": lambda **_: {"test": data}}
    with setup.table() as table, layers_run_once(model := half_model(BASE)):
        result = evaluate_tasks(model, with_and_without(model, table), [definition], SCIQ_QUESTIONS)
    scores = (f"{own['score']:.1%}" for own in result["tasks"]["sciq"]["variants"].values())
    return [[f"SciQ with no support text in the prompt: accuracy on {SCIQ_QUESTIONS}", *scores, ""]]
