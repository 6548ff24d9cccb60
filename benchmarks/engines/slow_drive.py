"""Prefetch on a simulated slower drive, as a network SSD is, with vectors injected after layer 1."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import gramtable
from benchmarks.engines.setup import Setup
from benchmarks.recall.setup import Row
from benchmarks.serving.prefetch import DOCUMENTS, IN_DRAM, NO_PREFETCH, TOKENS, Setting, compare, small_model
from gramtable.storage.disk import Disk, Flight

ADDED_SECONDS, PROMPT_TOKENS = 1e-3, 16
SETTINGS = {
    IN_DRAM: Setting((), is_cold=False),
    NO_PREFETCH: Setting(()),
    "known": Setting(("known",)),
    "known, polled": Setting(("known",), poll=True),
    "early_exit": Setting(("early_exit",)),
    "early_exit, polled": Setting(("early_exit",), poll=True),
    "early_exit, polled, top_k=16": Setting(("early_exit",), poll=True, top_k=16),
    "continuations, polled": Setting(("continuations",), poll=True),
    "known + early_exit, polled": Setting(("known", "early_exit"), poll=True),
}


@contextmanager
def slower_drive(latency: float) -> Iterator[None]:
    """Holds each submission's blocks back until `latency` after it. Faults on the index's pages are not delayed."""
    start, wait, due = Disk.start, Disk.wait, dict[int, float]()

    def started(disk: Disk, numbers: Sequence[int]) -> Flight:
        flight = start(disk, numbers)
        due[id(flight)] = time.perf_counter() + latency
        return flight

    def waited(disk: Disk, flight: Flight) -> None:
        wait(disk, flight)
        deadline = due.pop(id(flight), 0)
        while time.perf_counter() < deadline:  # a sleep would overshoot
            pass

    with mock.patch.multiple(Disk, start=started, wait=waited):
        yield


def _own_latency(folder: Path) -> float:
    with gramtable.open(folder, dram=0) as table:
        disk, seconds = table.reader.tiers.disk, []
        for number in range(0, 5000, 50):
            flight, started = disk.start([number]), time.perf_counter()
            disk.wait(flight)
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def run(setup: Setup) -> list[Row]:
    """The text is the model's own, sampled with the memory: a guess can know nothing of any other."""
    with tempfile.TemporaryDirectory(dir=setup.out) as scratch:
        calibrated = shutil.copytree(setup.built("arxiv"), Path(scratch, "table"))
        model = small_model(calibrated, Path(scratch, "model"))
        prompts = torch.tensor(setup.openings("unseen", DOCUMENTS, PROMPT_TOKENS))
        with gramtable.open(calibrated) as table, gramtable.attach(model, table, methods="continuations"):
            options = {"do_sample": True, "temperature": 0.8, "top_p": 0.95, "max_length": TOKENS, "eos_token_id": None}
            texts = list(np.array(model.generate(prompts, attention_mask=torch.ones_like(prompts), **options).tolist()))
        with slower_drive(_own_latency(calibrated) + ADDED_SECONDS):
            return compare(model, calibrated, SETTINGS, texts, 1, ("continuations", "vectors"))
