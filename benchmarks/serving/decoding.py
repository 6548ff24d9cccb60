"""What the memory costs the table's own model, with DRAM at 5% of the table and everything else cold."""

from pathlib import Path

import numpy as np

import gramtable
from benchmarks.cold import evict_table
from benchmarks.common import passages_of, table_bytes
from benchmarks.stepping import step_seconds, twin_of
from gramtable.output.wording import columns
from gramtable.pretrained.models import load_model
from gramtable.storage.sizes import format_size

TOKENS = 64
BATCHES = {1: 16, 16: 8}  # by size


def step_costs(table: Path, text: str) -> list[tuple[str, ...]]:
    passages, budget, rows = passages_of(table, text, TOKENS), table_bytes(table) // 20, list[tuple[str, ...]]()
    for size, count in BATCHES.items():
        with gramtable.open(table, dram=budget) as opened:
            bare = load_model(opened.reader.tokenizer.model)
            models = {"bare": bare, "memory": twin_of(bare)}
            batches = [np.stack(passages[number * size :][:size]) for number in range(count)]
            with gramtable.attach(models["memory"], opened):
                seconds = step_seconds(models, batches, 1, lambda: evict_table(table))
        added = (seconds["memory"] - seconds["bare"]) / seconds["bare"].mean()
        means = (f"{1000 * values.mean():.1f}" for values in seconds.values())
        rows.append((str(size), *means, f"{added.mean():+.1%}", f"{added.std() / len(added) ** 0.5:.1%}"))
    return rows


def run(table: Path, text: str, scratch: Path) -> None:
    print(columns([("batch", "bare ms", "with memory ms", "cost", "standard error"), *step_costs(table, text)]))
    whole = table_bytes(table, "vectors")
    with gramtable.open(table, gpu=whole // 20) as opened:
        bare = load_model(opened.reader.tokenizer.model)
        with gramtable.attach(bare, opened):
            held = opened.stats()["resident_bytes"]["gpu"]
    print(f"on {bare.device}, with gpu at 5% of the vectors: {format_size(held)} in place of {format_size(whole)}")
