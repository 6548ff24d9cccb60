"""The index's speed and size, and whether the budgets hold over a long run."""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import gramtable
from benchmarks.cold import evict_table
from benchmarks.common import passages_of, table_bytes
from gramtable.storage.sizes import format_size
from gramtable_schemas.arrays import Array

LONG_RUN_BUDGET, LONG_RUN_PASSES = 64 << 20, 10


def anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def long_run(table: Path, passages: list[Array]) -> tuple[int, int]:
    """In a process of its own. Text alternates with random IDs, which fill the cache. Returns bytes and reads."""
    before, most, random = anonymous_bytes(), 0, np.random.default_rng(0)
    with gramtable.open(table, dram=LONG_RUN_BUDGET) as opened:
        for passage in passages * LONG_RUN_PASSES:
            ids = np.append(opened.match(passage), random.integers(len(opened), size=64))
            opened.prefetch(ids)
            opened.vectors(ids)
            opened.continuations(ids[-1])
            most = max(most, anonymous_bytes())
        return most - before, opened.stats()["bytes_read"]


def run(table: Path, text: str, scratch: Path) -> None:
    passages, budget = passages_of(table, text), table_bytes(table) // 20
    with gramtable.open(table, dram=budget) as opened:
        started = time.perf_counter()
        tokens = sum(len(opened.match(passage)) for passage in passages)
        print(f"match, index in the page cache: {tokens / (time.perf_counter() - started):,.0f} tokens/s")
        seconds = []
        for passage in passages[:40]:
            evict_table(table)
            started = time.perf_counter()
            opened.match(passage)
            seconds.append((time.perf_counter() - started) / len(passage))
        print(f"match, index cold: {1e6 * np.median(seconds):.0f} us a token")
        on_disk = table_bytes(table, "index")
        print(f"index: {format_size(opened.stats()['resident_bytes']['index'])} held, of {format_size(on_disk)}")
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        grown, read = process.submit(long_run, table, passages).result()
    share = f"{grown / LONG_RUN_BUDGET:.0%} of a budget of {format_size(LONG_RUN_BUDGET)}"
    print(f"long run: read {format_size(read)}, and the process grew by at most {format_size(grown)}, {share}")
