"""The wait for a reply's first token, as `serve` writes it: in float32, with drafts."""

import asyncio
import json
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

import gramtable
from benchmarks.answers.grounding import asked
from benchmarks.answers.replies import textbook_rag
from benchmarks.common import build_seconds
from benchmarks.parts import Row
from benchmarks.quality.tasks import records_in
from benchmarks.search.sets import Setup
from gramtable.engines.local import LocalWriter
from gramtable.engines.transformers.model import TransformersModel
from gramtable.engines.writer import CHAT, Request
from gramtable.pretrained.models import load_for_serving
from gramtable.states.prompts import Prompter
from gramtable.states.store import ADDED_FOLDER, StateStore

HEADING = ["", "Reading", "From its state", "With the search", "Textbook RAG"]
_TIMED, _ZIPF_QUESTIONS, _ZIPF_REQUESTS = 12, 100, 100
_MOST_MEGABYTES = {"135M": 50, "360M": 90, "1.7B": 420}  # for the timed questions' states


def table_for(setup: Setup, size: str) -> Path:
    """Builds `nq` with the timed questions' documents first, so that theirs are the states that it computes."""
    gold = {name for own in setup.questions("nq")[: 1 + _TIMED] for name in own["gold"][:1]}
    (corpus := setup.out / f"nq-{setup.split}").mkdir(parents=True, exist_ok=True)
    for name, is_gold in (("asked", True), ("others", False)):
        records = (own for own in records_in(setup.corpus("nq")) if (own["id"] in gold) == is_gold)
        (corpus / f"{name}.jsonl").write_text("".join(json.dumps(own) + "\n" for own in records))
    settings = (f"model=HuggingFaceTB/SmolLM2-{size}-Instruct", f"states.max_size={_MOST_MEGABYTES[size]}MB")
    settings += (f"work={setup.out / 'states.work'}", *["partitions=1"] * (size == "1.7B"))  # type: ignore[assignment]
    build_seconds(corpus, table := setup.out / f"states-{size}", "kind=states", *settings)
    for folder in table.glob(f"*/{ADDED_FOLDER}"):
        shutil.rmtree(folder)
    return table


def _writer(size: str, budget: int) -> LocalWriter:
    model = load_for_serving(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    return LocalWriter(TransformersModel(model, budget), size)


def _wait(writer: LocalWriter, messages: list[Any], table: Any, passage: gramtable.Passage | None = None) -> float:
    """Times a reply of one token, to its end, so that storing a state counts too."""
    started = time.perf_counter()
    asyncio.run(
        writer.reply(Request(CHAT, {"messages": messages, "max_tokens": 1}, table.reader if table else None, passage))
    )
    return time.perf_counter() - started


def _first_token(setup: Setup, size: str) -> list[Row]:
    """Each state is read once, from SSD and past the page cache. The first question only warms up."""
    folder, rag, runs = table_for(setup, size), textbook_rag(setup), []
    writer = _writer(size, 0)
    with gramtable.open(folder) as table, gramtable.open(folder, dram=0) as uncached:
        store = StateStore(uncached.reader)
        for question in (own["question"] for own in setup.questions("nq")[: 1 + _TIMED]):
            started = time.perf_counter()
            grounding, searching = table.ground(asked(question)), time.perf_counter() - started
            if grounding.sources and store.record_of(best := grounding.sources[0]) is not None:
                stored, read = (_wait(writer, grounding.messages, table, own) for own in (best, None))
                runs.append(
                    (read, stored, searching + stored, _wait(writer, rag(question), None), len(grounding.sources))
                )
    alone = [run for run in runs[1:] if run[-1] == 1]
    rows = []
    for name, own in ((f"{len(runs) - 1} questions", runs[1:]), (f"the {len(alone)} that get one passage", alone)):
        read, stored, whole, textbook, _ = np.mean(own, 0)
        times = f"{read:.2f} s", f"{stored:.2f} s, {read / stored:.1f} times as soon", f"{whole:.2f} s"
        rows.append([f"{size}: {name}", *times, f"{textbook:.2f} s, {textbook / whole:.1f} times as long"])
    return rows


def default_model(setup: Setup) -> list[Row]:
    return _first_token(setup, "360M")


def smaller(setup: Setup) -> list[Row]:
    return _first_token(setup, "135M")


def larger(setup: Setup) -> list[Row]:
    return _first_token(setup, "1.7B")


def zipf(setup: Setup) -> list[Row]:
    """Draws questions that the build has no state for. Each request is also timed with no states."""
    folder = table_for(setup, "360M")
    with gramtable.open(folder) as table:
        state_format = table.reader.manifest.states
        assert state_format
        prompter, groundings = Prompter(table.reader.tokenizer_json(), state_format), list[gramtable.Grounding]()
        for own in setup.questions("nq")[1 + _TIMED :]:
            if len(groundings) < _ZIPF_QUESTIONS and (grounding := table.ground(asked(own["question"]))).sources:
                groundings.append(grounding)
        sizes = (state_format.record_bytes(len(prompter.stored(own.sources[0]))) for own in groundings)
        writer, chances, runs = _writer("360M", sum(sizes) // 10), 1 / np.arange(1, len(groundings) + 1), []
        for number in np.random.default_rng(0).choice(len(groundings), _ZIPF_REQUESTS, p=chances / chances.sum()):
            messages, best = groundings[number].messages, groundings[number].sources[0]
            is_hit = any(folder.glob(f"*/{ADDED_FOLDER}/*-{table.reader.require_passages().number_of(best.id)}.state"))
            runs.append((is_hit, _wait(writer, messages, table, best), _wait(writer, messages, table)))
    hits, waits, plain = np.array(runs[1:]).T
    missed = waits[hits == 0].sum() / plain[hits == 0].sum() - 1
    return [
        [f"Hits, of {len(hits)} requests for {len(groundings)} questions, from an empty cache", f"{hits.mean():.0%}"],
        ["The mean wait, and that with no states", f"{waits.mean():.2f} s, {plain.mean():.2f} s"],
        ["What a miss adds, storing included", f"{missed:+.1%}"],
    ]
