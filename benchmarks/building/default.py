"""Builds the corpus and its first 100 kB with the default settings, each from a cold start, beside the last release."""

import json
from itertools import accumulate
from pathlib import Path

from benchmarks.building.commands import estimated_seconds, times_of
from benchmarks.common import build_command, texts_in
from benchmarks.release import RELEASE, environment_of, unpack_release
from gramtable.output.wording import columns

SMALL_BYTES = 100_000


def start_of(corpus: str, size: int, path: Path) -> Path:
    texts = texts_in(corpus)
    kept = sum(total <= size for total in accumulate(len(text.encode()) for text in texts))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[:kept]))
    return path


def run(corpus: str, scratch: Path, repeats: int) -> None:
    """Each version first builds the small corpus once, which compiles its kernels."""
    small, release = start_of(corpus, SMALL_BYTES, scratch / "small.jsonl"), environment_of(unpack_release(scratch))
    rows: list[tuple[str, ...]] = [("", f"{RELEASE}, s", "askable, s", "ratio", "complete, s", "ratio", "--dry-run, s")]
    for name, source in (("warm-up", small), ("100 kB", small), ("the corpus", Path(corpus))):
        before = times_of(build_command(source, scratch / f"{name}, released"), release).complete
        now = times_of(command := build_command(source, scratch / name))
        if name != "warm-up":
            figures = (text for seconds in now for text in (f"{seconds:.1f}", f"{seconds / before:.2f}"))
            rows.append((name, f"{before:.1f}", *figures, f"{estimated_seconds(command):.0f}"))
    print(columns(rows))
