"""The exported lookup cache beside `llama-lookup-create`'s, in llama.cpp's own programs, which must be on the PATH."""

import json
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.engines.drafting import LOOP, NEW_TOKENS, PROMPT_TOKENS, before_loop
from benchmarks.engines.setup import THREADS, Setup
from benchmarks.recall.setup import Row
from gramtable.storage.sizes import format_size
from gramtable_pipeline.inspection.lookup_cache import export_lookup_cache

PROMPTS, BUDGETS = 16, (1 << 20, 32 << 20)


def _caches(setup: Setup) -> dict[str, tuple[Path, float]]:
    """Makes each cache, and returns it with the seconds that that took."""
    (corpus := setup.out / "corpus.txt").write_text("\n\n".join(setup.texts("corpus")))
    started, theirs = time.perf_counter(), setup.out / "created.cache"
    subprocess.run(
        ["llama-lookup-create", "-m", setup.gguf(), "-f", corpus, "-lcs", theirs], check=True, capture_output=True
    )
    caches = {"`llama-lookup-create`": (theirs, time.perf_counter() - started)}
    with setup.table("arxiv") as table:
        for budget in BUDGETS:
            (ours := setup.out / f"exported-{budget}.cache").unlink(missing_ok=True)
            started = time.perf_counter()
            export_lookup_cache(table.reader, ours, budget)
            caches[f"Exported, within {format_size(budget)}"] = ours, time.perf_counter() - started
    return caches


def _accepted(setup: Setup, cache: list[Any]) -> str:
    (text := setup.out / "unseen.txt").write_text("\n\n".join(setup.texts("unseen")))
    command: list[Any] = [
        "llama-lookup-stats",
        "-m",
        setup.gguf(),
        "-f",
        text,
        "-c",
        "512",
        "--spec-draft-n-max",
        "4",
        *cache,
    ]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    counts = {name: int(number) for name, number in re.findall(r"n_(predict|drafted|accept) *= (\d+)", printed)}
    return f"{counts['accept'] / counts['predict']:.1%}; {counts['accept'] / counts['drafted']:.1%}"


@contextmanager
def _server(setup: Setup, options: list[Any]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command: list[Any] = [
        "llama-server",
        "-m",
        setup.gguf(),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "-np",
        "1",
        "-t",
        str(THREADS),
    ]
    with subprocess.Popen(
        [*command, "-c", "512", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/completion"
        finally:
            server.terminate()


def _complete(url: str, prompt: list[int], tokens: int) -> Any:
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "return_tokens": True, "cache_prompt": False}
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)


def run(setup: Setup) -> list[Row]:
    caches = _caches(setup)
    options: dict[str, list[Any]] = {"No static cache": []} | {
        name: ["-lcs", path] for name, (path, _) in caches.items()
    }
    with ExitStack() as running:
        bare = running.enter_context(_server(setup, []))
        urls = [running.enter_context(_server(setup, ["--spec-type", "ngram-cache", *own])) for own in options.values()]
        milliseconds = dict.fromkeys([bare, *urls], 0.0)
        for prompt in setup.openings("unseen", PROMPTS, PROMPT_TOKENS):
            if tokens := len(before_loop(_complete(bare, prompt, NEW_TOKENS + LOOP)["tokens"])):
                for url in milliseconds:
                    timings = _complete(url, prompt, tokens)["timings"]
                    milliseconds[url] += timings["predicted_ms"] * tokens / timings["predicted_n"]
    rows = [["Static cache", "Size", "Made in", "Tokens drafted right; of those drafted", "`llama-server`'s speed"]]
    for (name, own), url in zip(options.items(), urls, strict=True):
        made = (format_size(caches[name][0].stat().st_size), f"{caches[name][1]:.1f} s") if own else ("", "")
        rows.append([name, *made, _accepted(setup, own), f"{milliseconds[bare] / milliseconds[url]:.2f}x"])
    return rows
