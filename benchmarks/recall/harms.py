"""What the memory should leave alone."""

import json

from benchmarks.quality import common as quality
from benchmarks.quality import generation
from benchmarks.quality.tasks import TASKS, definition_of
from benchmarks.recall.setup import BASE, INSTRUCT, Row, Setup
from gramtable.pretrained.models import load_model
from gramtable_pipeline.evaluation.answering import replies_to
from gramtable_pipeline.evaluation.questions import Question
from gramtable_pipeline.evaluation.tasks import evaluate_tasks
from gramtable_pipeline.evaluation.text import evaluate_text
from gramtable_pipeline.evaluation.text_table import change_of
from gramtable_pipeline.evaluation.variants import with_and_without

TASK_QUESTIONS = 100  # of each
SMALL_TALK = """Hi there!
How are you today?
Write a short poem about the sea.
What is a good name for a cat?
How do I boil an egg?
Can you help me plan a birthday party?
Tell me a joke.
What should I pack for a weekend trip?
Write a Python function that reverses a string.
I feel tired today. Any advice?
Translate "good morning" into Spanish.
What is 12 times 7?
Suggest three books for a long flight.
How can I sleep better?
Draft an email that asks for a day off.
Why is the sky blue?
What are you able to do?
Give me a recipe for pancakes.
Which is bigger, the Moon or the Earth?
Thanks, that was helpful!""".splitlines()


def perplexity(setup: Setup) -> list[Row]:
    rows, texts = [], quality.Setup(setup.data, setup.out)
    with setup.table("arxiv") as table, quality.layers_run_once(model := load_model(BASE)):
        for corpus in ("arxiv", "wikipedia"):
            result = evaluate_text(
                model, table, texts.text(model, table, corpus, setup.split), with_and_without(model, table)
            )
            label, bare, memory, change = quality.row(f"Perplexity on {corpus}, with the arXiv table", result)
            rows.append([label, bare, f"{memory}; {change}", ""])
    return rows


def small_talk(setup: Setup) -> list[Row]:
    model, asked, replies = setup.model(INSTRUCT), [Question(text, []) for text in SMALL_TALK], []
    with setup.table() as table:
        alone = with_and_without(model, table, ["recall"])["memory"]
        for name, variant in {**with_and_without(model, table), "recall": alone}.items():
            with variant():
                replies.append(replies_to(model, asked, [""] * len(asked), True, name))
    (setup.out / "replies-small-talk.json").write_text(json.dumps([SMALL_TALK, *replies], indent=1))
    same, with_recall = (sum(map(str.__eq__, replies[0], others)) for others in replies[1:])
    label = f"Ordinary chat: of {len(asked)} replies, those that are the bare model's"
    return [[label, "", f"{same}; with recall alone {with_recall}", ""]]


def repetition(setup: Setup) -> list[Row]:
    setup.built("arxiv")
    rows = generation.repetition(quality.Setup(setup.data, setup.out))
    return [[f"{label}, with the arXiv table", bare, f"{memory}; {change}", ""] for label, bare, memory, change in rows]


def tasks(setup: Setup) -> list[Row]:
    definitions = [definition_of(name, setup.data / "benchmarks") for name in TASKS]
    with setup.table() as table, quality.layers_run_once(model := load_model(BASE)):
        result = evaluate_tasks(model, with_and_without(model, table), definitions, TASK_QUESTIONS)
    (setup.out / "ten-benchmarks.json").write_text(json.dumps(result, indent=1))
    bare, memory = result["mean"]["variants"].values()
    change = change_of("score", memory | {"change": memory["difference"]})
    label = f"The ten benchmarks: their mean, on {TASK_QUESTIONS} questions of each"
    return [[label, f"{bare['score']:.1%}", f"{memory['score']:.1%}; {change}", ""]]
