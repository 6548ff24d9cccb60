"""Builds from generated text, and from ten times as much."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.building.generated import generate
from benchmarks.building.whole import SETTINGS
from benchmarks.common import build_command, table_bytes
from gramtable.output.wording import columns
from gramtable.storage.generation import read_manifest

FILES = (4, 40)


def build(inputs: Path, out: Path, *settings: str) -> dict[str, float]:
    """Runs the command with its default memory settings, and samples each of its processes."""
    command = build_command(inputs, out, *settings)
    started, peaks = time.perf_counter(), dict.fromkeys(("driver", "JVM", "worker"), 0)
    driver = psutil.Popen(command, stdout=sys.stderr)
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


def run(corpus: str, scratch: Path, repeats: int) -> None:
    paths, inputs, results = generate(corpus, scratch, FILES[-1]), scratch / "generated", []
    inputs.mkdir()
    for files in FILES:
        for path in filter(Path.exists, paths[:files]):
            path.rename(inputs / path.name)
        results.append(build(inputs, scratch / f"table-{files}", *SETTINGS))
    small, large = results
    rows = [(name, f"{small[name]:.2f}", f"{large[name]:.2f}", f"{large[name] / small[name]:.2f}x") for name in small]
    print(columns([("", "small", "large", "ratio"), *rows]))
