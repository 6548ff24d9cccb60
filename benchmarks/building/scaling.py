"""Builds from generated text, and from ten times as much, and builds and serves a table of many entries."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import gramtable
from benchmarks.building.generated import generate
from benchmarks.building.whole import SETTINGS
from benchmarks.cold import evict_table
from benchmarks.common import build_command, passages_of, table_bytes
from gramtable.storage.generation import read_manifest
from gramtable.storage.handle import reader_of
from gramtable.storage.sizes import format_size
from gramtable_pipeline.cli.output.wording import columns

FILES = (4, 40)


def build(inputs: Path, out: Path, *settings: str) -> dict[str, float]:
    """Runs the command with its default memory settings, and samples each of its processes."""
    command = build_command(inputs, out, *SETTINGS, *settings)
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_DRIVER_MEMORY"}
    started, peaks = time.perf_counter(), dict.fromkeys(("driver", "JVM", "worker"), 0)
    driver = psutil.Popen(command, env=environment, stdout=sys.stderr)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError):
            for process in (driver, *driver.children(recursive=True)):
                role = "driver" if process is driver else "JVM" if process.name() == "java" else "worker"
                peaks[role] = max(peaks[role], _peak_bytes(process.pid))
        time.sleep(0.5)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    manifest = read_manifest(out)
    return {
        "million tokens": manifest.counts["select"]["tokens"] / 1e6,
        "million entries": manifest.entries / 1e6,
        "seconds": time.perf_counter() - started,
        "table, GB": table_bytes(out) / 1e9,
        "work folder, GB": sum(file.stat().st_size for file in out.with_suffix(".work").rglob("*")) / 1e9,
        **{f"peak of the {role}, GB": peak / 1e9 for role, peak in peaks.items()},
    }


def _peak_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def serve(table: Path, text: Path) -> None:
    stream = np.concatenate(passages_of(table, str(text), 256)[:400])
    evict_table(table)
    started = time.perf_counter()
    with gramtable.open(table, dram=table_bytes(table) // 20) as opened:
        ready = time.perf_counter()
        for tokens in stream.reshape(-1, 256):
            ids = opened.match(tokens)
            reader_of(opened).continuations(ids[ids >= 0])
        rate, held = len(stream) / (time.perf_counter() - ready), sum(opened.stats()["resident_bytes"].values())
    print(f"Opened cold in {ready - started:.1f} s. Matched and read {rate:,.0f} tokens/s in {format_size(held)}.")


def run(corpus: str, scratch: Path, repeats: int) -> None:
    paths, inputs, results = generate(corpus, scratch, FILES[-1]), scratch / "generated", []
    inputs.mkdir()
    for files in FILES:
        for path in filter(Path.exists, paths[:files]):
            path.rename(inputs / path.name)
        results.append(build(inputs, scratch / f"table-{files}"))
    small, large = results
    rows = [(name, f"{small[name]:.2f}", f"{large[name]:.2f}", f"{large[name] / small[name]:.2f}x") for name in small]
    print(columns([("", "small", "large", "ratio"), *rows]))


def many_entries(corpus: str, scratch: Path, repeats: int) -> None:
    figures = build(Path(corpus), scratch / "many", "mine.max_order=4", "mine.min_count=1")
    print(columns([(name, f"{value:.2f}") for name, value in figures.items()]))
    serve(scratch / "many", *generate(corpus, scratch, 1))
