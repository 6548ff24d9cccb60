"""Builds over 100M entries from generated text, beside its dry run, and serves them beside a small table."""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import gramtable
from benchmarks.building.generated import generate
from benchmarks.building.scaling import build
from benchmarks.cold import evict_table
from benchmarks.common import COUNTS_ONLY, build_command, build_seconds, passages_of
from benchmarks.stepping import step_seconds, twin_of
from gramtable.output.wording import columns
from gramtable.pretrained.models import load_model
from gramtable_pipeline.config import Config

FILES = 11
SETTINGS = (*COUNTS_ONLY, "mine.min_count=1")
DRAM, PASSAGES, TOKENS = "256MiB", 12, 64


def run(corpus: str, scratch: Path, repeats: int) -> None:
    (inputs := scratch / "for-entries").mkdir()
    *paths, unseen = generate(corpus, inputs, FILES + 1)
    unseen, tables = unseen.rename(scratch / unseen.name), {name: scratch / name for name in ("small", "large")}
    started = time.perf_counter()
    estimate = json.loads(
        subprocess.check_output([*build_command(inputs, tables["large"], *SETTINGS), "--dry-run", "--json"])
    )
    print(f"The dry run took {time.perf_counter() - started:.0f} s: {estimate}")
    print(
        columns([(name, f"{value:.2f}") for name, value in build(inputs, tables["large"], *SETTINGS).items()]),
        flush=True,
    )
    build_seconds(paths[0], tables["small"], *COUNTS_ONLY)
    serve(tables, unseen)


def serve(tables: dict[str, Path], text: Path) -> None:
    """Opens each table cold. The model then takes turns with each, on text that neither has."""
    batches = [passage[None] for passage in passages_of(tables["small"], str(text), TOKENS)[:PASSAGES]]
    models, rows = {"bare": load_model(Config().model)}, [("", "entries", "opened, s", "ms added to a step", "±")]
    with ExitStack() as stack:
        opening = {}
        for name, folder in tables.items():
            evict_table(folder)
            started = time.perf_counter()
            table = stack.enter_context(gramtable.open(folder, dram=DRAM))
            opening[name] = f"{len(table):,}", f"{time.perf_counter() - started:.2f}"
            models[name] = twin_of(models["bare"])
            stack.enter_context(gramtable.attach(models[name], table))
        seconds = step_seconds(models, batches, 1, lambda: list(map(evict_table, tables.values())))
    for name in tables:
        added = 1000 * (seconds[name] - seconds["bare"])
        rows.append((name, *opening[name], f"{added.mean():.2f}", f"{added.std() / np.sqrt(len(added)):.2f}"))
    print(columns(rows), f"\nA bare step takes {1000 * seconds['bare'].mean():.1f} ms.")
