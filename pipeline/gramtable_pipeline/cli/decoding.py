"""`generate`, `eval` and `calibrate`: the commands that run a model."""

import argparse
import shutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import gramtable
from gramtable.commands.arguments import (
    Commands,
    Result,
    add_device_and_dtype,
    add_methods,
    positive,
    table_command,
    utf8,
)
from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.output.wording import basis_of_gain, columns, perplexity_change, printable
from gramtable.storage.hub import is_on_hub
from gramtable.storage.locations import located
from gramtable_pipeline.cli.settings import add_settings, settings_for
from gramtable_pipeline.writing.publishing import add_to_published


def add_commands(commands: Commands) -> None:
    generate = table_command(commands, "generate", _generate)
    generate.add_argument("prompt", type=utf8, metavar="PROMPT")
    generate.add_argument("--max-new-tokens", type=positive, default=48, metavar="N", help="default: 48")
    generate.add_argument("--temperature", type=float, default=0, help="above 0 samples; the default is greedy")
    generate.add_argument("--seed", type=int, default=0, help="for sampling")
    generate.add_argument("--chat", action="store_true", help="send the prompt through the model's chat template")
    generate.add_argument("--explain", action="store_true", help="cite what was recalled, and show what changed")

    evaluate = table_command(commands, "eval", _evaluate)
    evaluate.add_argument("text", nargs="*", metavar="PATH", help="text that the table was not built from")
    evaluate.add_argument(
        "--tasks", nargs="+", metavar="TASK", help="in place of text: lm-evaluation-harness tasks, by name or YAML file"
    )
    evaluate.add_argument("--questions", type=Path, metavar="FILE", help="in place of text: questions with answers")
    evaluate.add_argument("--chat", action="store_true", help="ask the questions through the model's chat template")
    evaluate.add_argument(
        "--controls",
        action=argparse.BooleanOptionalAction,
        help="also run each half of the memory and its control; the default for text without --methods",
    )
    evaluate.add_argument(
        "--limit", type=positive, metavar="N", help="use the first N documents or questions, or N of each task"
    )
    evaluate.add_argument(
        "--tokens", type=positive, metavar="N", help="use the first N tokens of each document that has as many"
    )
    add_settings(evaluate, "an ingest.* setting")

    calibrate = table_command(commands, "calibrate", _calibrate)
    calibrate.add_argument(
        "--input",
        action="append",
        metavar="PATH",
        help="in place of the held-out text: text that the table was not built from; may be repeated",
    )
    add_settings(calibrate, "a calibrate.* setting, or with --input an ingest.* one")

    for parser in (generate, evaluate):
        add_methods(parser)
    for parser in (generate, evaluate, calibrate):
        parser.add_argument("--model", help="hub name or folder; the default is the model the table was built for")
        add_device_and_dtype(parser)


@contextmanager
def _table_and_model(arguments: argparse.Namespace, calibrates: bool = False) -> Iterator[tuple[gramtable.Table, Any]]:
    with gramtable.open(arguments.table) as table, needs_extra("model", "Running a model"):
        from gramtable.pretrained.models import chat_model_for, load_for_calibration, load_model

        own = table.reader.tokenizer.model
        name = arguments.model or (chat_model_for(own) if getattr(arguments, "chat", False) else own)
        load = load_for_calibration if calibrates else load_model
        yield table, load(name, arguments.device or "auto", arguments.dtype or "auto")


def _generate(arguments: argparse.Namespace) -> Result:
    """Continue a prompt without and with the memory, side by side."""
    with _table_and_model(arguments) as (table, model):
        from gramtable_pipeline.evaluation.variants import with_and_without
        from gramtable_pipeline.inspection.explanation import explain, render_changes
        from gramtable_pipeline.inspection.provenance import BACKED_OFF, render_recalled, trace
        from gramtable_pipeline.models.completion import Sampling, continue_prompt

        sampling = Sampling(arguments.max_new_tokens, arguments.temperature, arguments.seed, arguments.chat)
        memory = with_and_without(model, table, arguments.methods)["memory"]
        with memory():
            helped = continue_prompt(model, arguments.prompt, sampling)
        bare, with_memory = continue_prompt(model, arguments.prompt, sampling).text, helped.text
        changes = explain(model, table, memory, helped.tokens, helped.new) if arguments.explain else None
        recalled, backed_off = trace(model, table, arguments.methods, helped.tokens, helped.new)
    width = max(20, shutil.get_terminal_size().columns // 2 - 2)
    opening = arguments.prompt + "\n" * arguments.chat
    sides = [
        [title, "-" * width]
        + [line for part in (opening + text).split("\n") for line in textwrap.wrap(printable(part), width)]
        for title, text in (("Without the memory", bare), ("With the memory", with_memory))
    ]
    result: dict[str, Any] = {"prompt": arguments.prompt, "bare": bare, "memory": with_memory, "backed_off": backed_off}
    shown = columns(list(zip_longest(*sides, fillvalue="")))
    notes = [BACKED_OFF] * backed_off
    if changes is not None:
        result |= {"changes": changes, "recalled": recalled}
        notes += [render_recalled(recalled), render_changes(changes, helped.new)]
    return result, "\n\n".join(filter(None, [shown, *notes]))


def _evaluate(arguments: argparse.Namespace) -> Result:
    """Measure the model on your text, on questions or on tasks, without and with the memory."""
    if sum(map(bool, (arguments.text, arguments.tasks, arguments.questions))) != 1:
        raise gramtable.Error("Give either the PATH of some text or --tasks or --questions.")
    if not arguments.text and (arguments.tokens or arguments.set):
        raise gramtable.Error("--tokens and --set are for text. With --tasks or --questions, use --limit alone.")
    if arguments.chat and not arguments.questions:
        raise gramtable.Error("--chat is for --questions.")
    if arguments.questions:
        return _evaluate_questions(arguments)
    return (_evaluate_tasks if arguments.tasks else _evaluate_text)(arguments)


def _evaluate_questions(arguments: argparse.Namespace) -> Result:
    from gramtable_pipeline.evaluation.questions import read_questions

    questions = read_questions(arguments.questions.expanduser())[: arguments.limit]
    with _table_and_model(arguments) as (table, model):
        from gramtable_pipeline.evaluation.answering import evaluate_questions, render_questions

        variants = _variants(arguments, model, table, by_default=False)
        result = evaluate_questions(model, table, questions, variants, arguments.chat)
    return result, render_questions(result)


def _evaluate_text(arguments: argparse.Namespace) -> Result:
    from gramtable_pipeline.sources.source import documents_in

    documents = documents_in(arguments.text, settings_for(arguments, "ingest.").ingest)
    with _table_and_model(arguments) as (table, model):
        from gramtable_pipeline.evaluation.text import Text, evaluate_text
        from gramtable_pipeline.evaluation.text_table import render_text

        text = Text(model, table, documents, arguments.limit, arguments.tokens)
        result = evaluate_text(model, table, text, _variants(arguments, model, table, by_default=True))
    return result, render_text(result)


def _evaluate_tasks(arguments: argparse.Namespace) -> Result:
    with _table_and_model(arguments) as (table, model):
        from gramtable_pipeline.evaluation.tasks import evaluate_tasks, render_tasks

        variants = _variants(arguments, model, table, by_default=False)
        result = evaluate_tasks(model, variants, arguments.tasks, arguments.limit)
    return result, render_tasks(result)


def _variants(arguments: argparse.Namespace, model: Any, table: gramtable.Table, by_default: bool) -> dict[str, Any]:
    from gramtable_pipeline.evaluation.variants import ablations, with_and_without

    has_controls = by_default and not arguments.methods if arguments.controls is None else arguments.controls
    return {**with_and_without(model, table, arguments.methods), **(ablations(model, table) if has_controls else {})}


def _calibrate(arguments: argparse.Namespace) -> Result:
    """Fit a table to a model, on the table's held-out text or on your own."""
    config, documents = settings_for(arguments, "calibrate.", *["ingest."] * bool(arguments.input)), None
    if arguments.input:
        from gramtable_pipeline.sources.source import documents_in

        documents = documents_in(arguments.input, config.ingest)
    with _table_and_model(arguments, calibrates=True) as (table, model), progress.timed("calibrate") as activity:
        from gramtable_pipeline.calibration.fitting import calibrate

        if table.reader.manifest.is_early:  # the generation that completes it could not keep the calibration
            raise gramtable.Error(f"The build of {arguments.table} has not finished. Wait for it, or run it again.")
        calibration = calibrate(model, table.reader, config.calibrate, activity, documents)
        if arguments.address and not is_on_hub(arguments.address):
            add_to_published(located(arguments.address), table.reader.generation.folder / calibration.file_name)
    change = perplexity_change(calibration.figures)
    text = f"Calibrated for {calibration.model}. Perplexity on the calibration text: {change}"
    return {"model": calibration.model, **calibration.figures}, "\n".join([text, *basis_of_gain(calibration.figures)])
