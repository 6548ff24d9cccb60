"""How a DRAM budget is spent on blocks."""

from collections.abc import Callable, Sequence

import numpy as np

from gramtable.storage.disk import BUFFER_BYTES, Disk
from gramtable.storage.policy import BYTES_PER_KEY, PINNED_SHARE
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES

# A store's blocks, and the IDs at which the first so many of them begin and end.
Ranked = tuple[range, Callable[[int], Array]]


def tiers_within(dram_bytes: int, disk: Disk, stores: Sequence[Ranked], other_blocks: int) -> Tiers:
    """If the stores fit, they are pinned whole. `other_blocks` are off the decoding path, and are never pinned."""
    slots = max(0, dram_bytes - min(BUFFER_BYTES, dram_bytes // 4)) // (BLOCK_BYTES + BYTES_PER_KEY)
    hot = sum(len(blocks) for blocks, _ in stores)
    if slots >= hot:
        return Tiers(disk, min(slots, hot + other_blocks), [blocks for blocks, _ in stores])
    return Tiers(disk, slots, hottest(stores, int(slots * PINNED_SHARE)))


def hottest(stores: Sequence[Ranked], count: int) -> list[range]:
    """The start of each store, `count` blocks in all. By Zipf's law, IDs from a to b draw log(b / a) of the lookups."""
    if not stores:
        return []
    draws = [np.diff(np.log1p(first_ids(min(count, len(blocks))))) for blocks, first_ids in stores]
    owners = np.repeat(np.arange(len(stores)), list(map(len, draws)))
    shares = np.bincount(owners[np.argsort(-np.concatenate(draws), kind="stable")[:count]], minlength=len(stores))
    return [blocks[:share] for (blocks, _), share in zip(stores, shares.tolist(), strict=True)]
