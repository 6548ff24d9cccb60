"""Edits one page of a folder, and times a build, and the wait at the endpoint under --watch."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import httpx2

from benchmarks.building.commands import estimated_seconds, times_of
from benchmarks.common import build_command, texts_in
from gramtable.output.wording import columns
from tests.support.serving import served

NO_VECTORS = ("embed.max_vectors=0", "recall.vectors=false")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(corpus: str, scratch: Path, repeats: int, copies: int = 1) -> None:
    """Writes each document as a Markdown file. A copy differs from it by one line."""
    pages, table, numbers = scratch / f"pages-{copies}", scratch / f"edited-{copies}", count()
    for copy in range(copies):
        (pages / str(copy)).mkdir(parents=True)
        for number, text in enumerate(texts_in(corpus)):
            (pages / f"{copy}/{number}.md").write_text(text + f"\n\nCopy {copy}." * bool(copy), "utf-8")

    def edit() -> str:
        with (pages / "0/0.md").open("a") as page:
            page.write(f"\n\nThe limit is set by {(word := f'zorblat{next(numbers)}')}.")
        return word

    first = times_of(command := build_command(pages, table, *NO_VECTORS)).complete
    edit()
    rebuilt, waits = times_of(command), []
    with (
        served(scratch / "serve.log", table, "--model", MODEL) as client,
        subprocess.Popen([*command, "--watch"], stdout=sys.stderr, stderr=subprocess.PIPE, text=True) as watching,
    ):
        for _ in range(repeats):
            _wait_until_idle(watching.stderr or ())
            started, query = time.perf_counter(), {"query": (word := edit()), "by": "words"}
            while word not in str(httpx2.post(f"{client.base_url}search", json=query).json()["passages"]):
                time.sleep(0.1)
            waits.append(time.perf_counter() - started)
        watching.terminate()
    seconds = {
        "The first build": first,
        "What --dry-run says of it": estimated_seconds(command),
        "A build after an edit": rebuilt.complete,
        "Until that has published the edit": rebuilt.askable,
        f"At the endpoint under --watch, median of {' '.join(f'{own:.1f}' for own in waits)}": statistics.median(waits),
    }
    print(columns([(name, f"{own:.1f} s", f"{own / first:.2f}") for name, own in seconds.items()]))


def _wait_until_idle(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, end="", file=sys.stderr)
        if line.startswith("Watching"):
            return
    raise SystemExit("The build has ended.")
