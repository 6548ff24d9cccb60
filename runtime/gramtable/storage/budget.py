"""How a tier's budget is spent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gramtable.storage.disk import BUFFER_BYTES
from gramtable.storage.policy import BYTES_PER_KEY, PINNED_SHARE
from gramtable.storage.stores import RowStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES

# A store's blocks, and the IDs at which the first so many of them begin and end.
Ranked = tuple[range, Callable[[int], Array]]


class Allotment(NamedTuple):
    """A tier's slots, and the keys that it pins."""

    slots: int
    pinned: list[range]


def plan_blocks(dram_bytes: int, stores: Sequence[Ranked], other_blocks: int) -> Allotment:
    """Spends DRAM. Stores that fit are pinned whole. `other_blocks` are off the decoding path, and never pinned."""
    slots = max(0, dram_bytes - min(BUFFER_BYTES, dram_bytes // 4)) // (BLOCK_BYTES + BYTES_PER_KEY)
    hot = sum(len(blocks) for blocks, _ in stores)
    if slots >= hot:
        return Allotment(min(slots, hot + other_blocks), [blocks for blocks, _ in stores])
    return Allotment(slots, hottest(stores, int(slots * PINNED_SHARE)))


def plan_rows(gpu_bytes: int, store: RowStore, ranked: int) -> Allotment:
    """Spends a device's budget. The first `ranked` rows are in Zipf order."""
    slots = min(gpu_bytes // store.row_bytes, len(store))
    return Allotment(slots, [range(slots if slots == len(store) else min(ranked, int(slots * PINNED_SHARE)))])


def hottest(stores: Sequence[Ranked], count: int) -> list[range]:
    """Picks `count` blocks from the stores' starts. By Zipf's law, IDs from a to b draw log(b / a) of the lookups."""
    if not stores:
        return []
    draws = [np.diff(np.log1p(first_ids(min(count, len(blocks))))) for blocks, first_ids in stores]
    owners = np.repeat(np.arange(len(stores)), list(map(len, draws)))
    shares = np.bincount(owners[np.argsort(-np.concatenate(draws), kind="stable")[:count]], minlength=len(stores))
    return [blocks[:share] for (blocks, _), share in zip(stores, shares.tolist(), strict=True)]
