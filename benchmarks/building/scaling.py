"""Builds from generated text, and from ten times as much, and builds and serves a table of many entries."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import gramtable
from benchmarks.building.whole import SETTINGS
from benchmarks.serving.common import evict_table, passages_of, table_bytes
from gramtable.handle import reader_of
from gramtable.sizes import format_size
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.source import documents_of, find_source
from gramtable_pipeline.wording import columns
from gramtable_schemas.arrays import offsets_of, ranges

FILES = (4, 40)
DOCUMENTS_PER_FILE, SPANS_PER_DOCUMENT, WORDS_PER_SPAN = 3300, 256, 4
FUSED_SHARE = 0.05


def generate(corpus: str, folder: Path, files: int) -> list[Path]:
    """Short spans of the corpus in random order. Their joints keep making new phrases, and the fused ones new words."""
    texts = [document.text for document in documents_of(find_source(corpus, IngestConfig()), IngestConfig())]
    words = pc.list_flatten(pc.split_pattern(pa.array(texts), " "))
    pool, random = pa.concat_arrays([pc.binary_join_element_wise(" ", words, ""), words]), np.random.default_rng(0)
    paths = [folder / f"{number}.parquet" for number in range(files)]
    for path in paths:
        lengths = random.geometric(1 / WORDS_PER_SPAN, DOCUMENTS_PER_FILE * SPANS_PER_DOCUMENT)
        places, starts = ranges(random.integers(len(words) - lengths), lengths), offsets_of(lengths)
        places[starts[:-1][random.random(len(lengths)) < FUSED_SHARE]] += len(words)
        documents = pa.ListArray.from_arrays(pa.array(starts[::SPANS_PER_DOCUMENT].astype(np.int32)), pool.take(places))
        pq.write_table(pa.table({"text": pc.binary_join(documents, "")}), path, row_group_size=500)
    return paths


def build(inputs: Path, out: Path, *settings: str) -> dict[str, float]:
    """Runs the command with its default memory settings, and samples each of its processes."""
    command = [str(Path(sys.executable).with_name("gramtable")), "build", f"--input={inputs}", f"--out={out}"]
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_DRIVER_MEMORY"}
    started, peaks = time.perf_counter(), dict.fromkeys(("driver", "JVM", "worker"), 0)
    command += [f"--set={setting}" for setting in (*SETTINGS, *settings)]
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
