"""Time added to each token of a model whose steps take about 2 ms, without and with prefetch."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import gramtable
from benchmarks.cold import evict_table
from benchmarks.common import passages_of, table_bytes
from benchmarks.stepping import step_seconds, twin_of
from gramtable.output import progress
from gramtable.output.wording import columns
from gramtable.pretrained.models import load_model
from gramtable_pipeline.calibration import views
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.config import CalibrateConfig
from gramtable_schemas.arrays import Array

DOCUMENTS, TOKENS, TURN = 20, 192, 16
LAYERS, WIDTH, EXIT_LAYER = 4, 48, 2
TRAINING_STEPS, TRAINING_SHAPE = 120, (8, 64)


class Setting(NamedTuple):
    prefetch: tuple[str, ...]
    poll: bool = False
    is_cold: bool = True
    top_k: int = 4


IN_DRAM, NO_PREFETCH = "all in DRAM", "SSD, no prefetch"
SETTINGS = {
    IN_DRAM: Setting((), is_cold=False),
    NO_PREFETCH: Setting(()),
    "known": Setting(("known",)),
    "known, polled": Setting(("known",), poll=True),
}


def small_model(table: Path, folder: Path) -> Any:
    """Trained a little on the table's held-out text, so that its early exit is better than chance, and calibrated."""
    torch.manual_seed(0)
    with gramtable.open(table) as opened, progress.timed("calibrate") as step:
        reader = opened.reader
        shape = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": LAYERS}
        config = LlamaConfig(vocab_size=reader.tokenizer.vocab_size, num_attention_heads=2, **shape)
        config.name_or_path = reader.tokenizer.model
        model, text = AutoModelForCausalLM.from_config(config), torch.from_numpy(np.concatenate(reader.held_out()))
        optimizer, (rows, length) = torch.optim.Adam(model.parameters(), 0.005), TRAINING_SHAPE
        for _ in range(TRAINING_STEPS):
            ids = text[torch.randint(len(text) - length, (rows, 1)) + torch.arange(length)].long()
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(reader.tokenizer.model).save_pretrained(folder)
        model = load_model(str(folder), "cpu")
        with mock.patch.object(views, "_STRENGTHS", (1.0,)):  # it must read vectors, whether or not they help it
            calibrate(model, reader, CalibrateConfig(16_384, EXIT_LAYER), step)
    return model


def compare(
    model: Any, table: Path, settings: dict[str, Setting], passages: list[Array], layer: int | None, methods: Any = None
) -> list[list[str]]:
    models, tables, threads = {"bare": model}, {}, torch.get_num_threads()
    with ExitStack() as opened:
        scratch = Path(opened.enter_context(tempfile.TemporaryDirectory(dir=table.parent)))
        # Each has its own files, or one would warm the page cache for the next.
        copies = {name: shutil.copytree(table, scratch / str(number)) for number, name in enumerate(settings)}
        for name, (prefetch, poll, is_cold, top_k) in settings.items():
            size = table_bytes(table)
            tables[name] = gramtable.open(copies[name], dram=size // 20 if is_cold else 2 * size, poll=poll)
            models[name] = twin_of(model)
            opened.enter_context(tables[name])
            guessing = {"prefetch": prefetch, "exit_layer": EXIT_LAYER, "top_k": top_k}
            gramtable.attach(models[name], tables[name], methods=methods, layer=layer, **guessing)  # type: ignore[arg-type]

        def chill() -> None:
            for name in (name for name, setting in settings.items() if setting.is_cold):
                evict_table(copies[name])

        torch.set_num_threads(1)
        opened.callback(torch.set_num_threads, threads)
        before = {name: own.stats()["stall_seconds"] for name, own in tables.items()}
        seconds = step_seconds(models, [passage[None] for passage in passages], TURN, chill)
        stats = {name: own.stats() for name, own in tables.items()}

    stall, tokens = (seconds[NO_PREFETCH] - seconds[IN_DRAM]).mean(), sum(map(len, passages))
    site = "at the end" if layer is None else f"after layer {layer}"
    title = f"Injected {site}; a bare step is {1000 * np.median(seconds['bare']):.2f} ms"
    rows = [
        [title, "added us: mean", "median", "p99", "stall removed", "waited us", "hit rate", "reads/token", "wasted"]
    ]
    for name, figures in stats.items():
        added, beyond = 1e6 * (seconds[name] - seconds["bare"]), seconds[name] - seconds[IN_DRAM]
        removed = f"{1 - beyond.mean() / stall:.0%} +- {beyond.std() / len(beyond) ** 0.5 / stall:.0%}"
        read, late = figures["prefetch"]["read"] + figures["hits"]["ssd"], figures["hits"]["ssd"]
        rows.append(
            [
                name,
                *(f"{value:.0f}" for value in (added.mean(), *np.percentile(added, [50, 99]))),
                "" if name in (IN_DRAM, NO_PREFETCH) else removed,
                f"{1e6 * (figures['stall_seconds'] - before[name]) / tokens:.0f}",
                f"{1 - late / sum(figures['hits'].values()):.0%}",
                f"{read / tokens:.2f}",
                f"{(figures['prefetch']['read'] - figures['prefetch']['used']) / max(read, 1):.0%}",
            ]
        )
    return rows


def run(table: Path, text: str, scratch: Path) -> None:
    calibrated = shutil.copytree(table, scratch / "table")
    model, passages = small_model(calibrated, scratch / "model"), passages_of(table, text, TOKENS)[:DOCUMENTS]
    for layer in (None, 1):
        print(columns(compare(model, calibrated, SETTINGS, passages, layer, ("continuations", "vectors", "back_off"))))
