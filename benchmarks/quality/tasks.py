"""TF-Engram's ten benchmarks, zero-shot, from local copies.

The prompts and metrics are the harness's own definitions. Only the data is replaced, reshaped to their fields.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import datasets
import lm_eval.tasks
import zstandard
from lm_eval.tasks._yaml_loader import load_yaml

import gramtable
from benchmarks.quality.common import MODEL, Row, Setup, layers_run_once
from gramtable.pretrained.models import load_model
from gramtable_pipeline.evaluation.tasks import evaluate_tasks
from gramtable_pipeline.evaluation.text_table import change_of
from gramtable_pipeline.evaluation.variants import Variants, with_and_without

Record = dict[str, Any]


def _lettered(record: Record) -> Record:
    labels = list("ABCDE"[: len(record["choices"])])
    return {"choices": {"text": record["choices"], "label": labels}, "answerKey": labels[record["gold"]]}


def _question(record: Record) -> str:
    return str(record["query"]).removeprefix("Question: ").removesuffix("\n")


def _boolq(record: Record) -> Record:
    passage, _, question = record["query"].removeprefix("Passage: ").rpartition("\nQuestion: ")
    return {"passage": passage, "question": question.strip().removesuffix("?"), "label": record["gold"]}


def _piqa(record: Record) -> Record:
    first, second = record["choices"]
    return {"goal": _question(record), "sol1": first, "sol2": second, "label": record["gold"]}


def _truthfulqa(record: Record) -> Record:
    targets = record["mc1_targets"]  # the harness takes the first choice for the true one
    choices = sorted(targets, key=targets.get, reverse=True)
    return {"question": record["question"], "mc1_targets": {"choices": choices}}


def _winogrande(record: Record) -> Record:
    """The options here are whole beginnings, so the blank comes first."""
    first, second = record["context_options"]
    answer = str(record["gold"] + 1)
    return {"sentence": f"_ {record['continuation']}", "option1": first, "option2": second, "answer": answer}


# For each task: the harness's definition, the local file, and a local record in the definition's fields.
TASKS: dict[str, tuple[str, str, Callable[[Record], Record]]] = {
    "mmlu": ("mmlu/default/_default_template_yaml", "mmlu_test.jsonl", dict),
    "arc_challenge": (
        "arc/arc_challenge.yaml",
        "arc_challenge.jsonl",
        lambda r: {"question": _question(r)} | _lettered(r),
    ),
    "boolq": ("super_glue/boolq/default.yaml", "boolq.jsonl", _boolq),
    "hellaswag": ("hellaswag/hellaswag.yaml", "hellaswag_val_1000.jsonl", lambda r: r | {"label": r["gold"]}),
    "lambada_openai": (
        "lambada/lambada_openai.yaml",
        "lambada_openai.jsonl",
        lambda r: {"text": f"{r['context']} {r['continuation']}"},
    ),
    "openbookqa": (
        "openbookqa/openbookqa.yaml",
        "openbook_qa.jsonl",
        lambda r: {"question_stem": r["query"]} | _lettered(r),
    ),
    "piqa": ("piqa/piqa.yaml", "piqa.jsonl", _piqa),
    "sciq": ("sciq/sciq.yaml", "sciq_validation.jsonl", dict),
    "truthfulqa_mc1": ("truthfulqa/truthfulqa_mc1.yaml", "truthfulqa_mc.json", _truthfulqa),
    "winogrande": ("winogrande/default.yaml", "winogrande.jsonl", _winogrande),
}
# The harness has a task for each of MMLU's subjects, and they differ in this line alone.
_MMLU_HEADING = "The following are multiple choice questions (with answers) about {{subject.replace('_', ' ')}}.\n\n"
_UNUSED = ("training_split", "validation_split", "fewshot_split", "fewshot_config", "process_docs")


QUESTIONS = 40  # of each


def run(setup: Setup) -> list[Row]:
    definitions = [definition_of(name, setup.data / "benchmarks") for name in TASKS]
    with setup.table() as table, ExitStack() as shortcut:
        shortcut.enter_context(layers_run_once(model := load_model(MODEL)))

        def ngm() -> AbstractContextManager[object]:
            shortcut.close()
            return gramtable.attach(model, methods="ngm")

        variants: Variants = {**with_and_without(model, table), "ngm": ngm}
        result = evaluate_tasks(model, variants, definitions, QUESTIONS)
    rows = []
    for name, task in (result["tasks"] | {"Mean of the ten": result["mean"]}).items():
        bare, ours, theirs = task["variants"].values()
        scores = f"{ours['score']:.1%}; NGM {theirs['score']:.1%}"
        changes = (change_of("score", figure | {"change": figure["difference"]}) for figure in (ours, theirs))
        rows.append([name, f"{bare['score']:.1%}", scores, "; NGM ".join(changes)])
    return rows


def definition_of(name: str, folder: Path) -> Record:
    source, file, reshape = TASKS[name]
    data = datasets.Dataset.from_list([reshape(record) for record in records_in(folder / f"{file}.zst")])
    config = load_yaml(Path(lm_eval.tasks.__file__).parent / source)
    return {key: value for key, value in config.items() if key not in _UNUSED} | {
        "task": name,
        "custom_dataset": lambda **_: {"test": data},
        "test_split": "test",
        "num_fewshot": 0,
        **({"description": _MMLU_HEADING} if name == "mmlu" else {}),
    }


def records_in(path: Path) -> list[Record]:
    if not path.is_file():
        raise gramtable.Error(f"{path} is missing. Give the folder that holds the copies of the ten benchmarks.")
    with zstandard.open(path, "rt", encoding="utf-8") as lines:
        return list(json.load(lines) if path.name.endswith(".json.zst") else map(json.loads, lines))
