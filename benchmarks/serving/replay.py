"""Hit rates of cache policies on the blocks, and the vector rows, that decoding some held-out text asks for."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import gramtable
from benchmarks.common import passages_of
from gramtable.output.wording import columns
from gramtable.storage.budget import hottest
from gramtable.storage.policy import Policy
from gramtable_pipeline.inspection.caching import traces_of

PINNED_SHARES = (0, 0.25, 0.5, 0.75, 0.9, 1)
SIZES = (0.01, 0.05, 0.2)
SCAN_EVERY = 1000  # steps


def lru(slots: int) -> Callable[[int], bool]:
    misses: list[int] = []
    cached = functools.lru_cache(slots)(misses.append)

    def hits(key: int) -> bool:
        misses.clear()
        cached(key)
        return not misses

    return hits


def segmented(slots: int, pinned: Sequence[range]) -> Callable[[int], bool]:
    policy = Policy(slots, pinned)

    def hits(key: int) -> bool:
        if policy.use(key) >= 0:
            return True
        policy.admit(key)
        return False

    return hits


def hit_rate(hits: Callable[[int], bool], trace: list[list[int]], scan: int) -> str:
    """A scan asks for so many keys that are never seen again, as a bulk read does. Only the text's hits count."""
    found: list[bool] = []
    for number, keys in enumerate(trace, 1):
        found += map(hits, keys)
        for key in range(-number * scan, (1 - number) * scan) if number % SCAN_EVERY == 0 else ():
            hits(key)
    return f"{np.mean(found):.1%}"


def compare(name: str, trace: list[list[int]], keys: int, pinned: Callable[[int], Sequence[range]]) -> None:
    rows = [(name, "LRU", *(f"{share:.0%} pinned" for share in PINNED_SHARES))]
    for size in SIZES:
        slots = int(size * keys)
        for scan in (0, slots):
            policies = [lru(slots), *(segmented(slots, pinned(int(share * slots))) for share in PINNED_SHARES)]
            rows.append((f"{size:.0%}{', scans' * bool(scan)}", *(hit_rate(hits, trace, scan) for hits in policies)))
    print(columns(rows))


def run(table: Path, text: str, scratch: Path) -> None:
    with gramtable.open(table, dram=0) as opened:
        reader = opened.reader
        blocks, rows = traces_of(reader, passages_of(table, text))
        stores = reader.ranked_stores
        compare("DRAM blocks", blocks, sum(len(numbers) for numbers, _ in stores), functools.partial(hottest, stores))
        compare("GPU rows", rows, len(reader.vector_store or ()), lambda count: [range(count)])
