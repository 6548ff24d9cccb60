"""Tells what share of decoding's lookups each budget would serve, by replaying text through the tiers' policy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramtable.decoding.contexts import contexts_at
from gramtable.decoding.step import CalibratedTable
from gramtable.decoding.vectors import longest_slots
from gramtable.phrases.reader import PhraseReader
from gramtable.storage.budget import Allotment, plan_rows
from gramtable.storage.policy import Policy
from gramtable.storage.stores import RecordStore, RowStore
from gramtable_schemas.arrays import Array

WANTED_HIT_RATE = 0.9
_MOST_TOKENS = 20_000
_MOST_POINTS = 14

Trace = list[list[int]]  # the keys that each step asks for


class Point(NamedTuple):
    budget: int
    hit_rate: float


class Curves(NamedTuple):
    tokens: int
    dram: list[Point]
    gpu: list[Point]


def traces_of(reader: PhraseReader, passages: Sequence[Array]) -> tuple[Trace, Trace]:
    """Lists what each step would ask for: blocks, and rows of vectors."""
    blocks: Trace = []
    rows: Trace = []
    table = CalibratedTable(reader, {}, reader.tokenizer.vocab_size)
    for passage in passages:
        step = table.begin(contexts_at(passage, np.arange(len(passage))), prefetch=False)
        slots, wanted = longest_slots(step)[:, None], _first_blocks(reader.continuation_store, step.ids_by_order)
        if reader.vector_store:
            wanted = np.hstack([wanted, _first_blocks(reader.vector_store, slots)])
        blocks += [sorted(set(keys) - {-1}) for keys in wanted.tolist()]
        rows += [keys if keys != [-1] else [] for keys in slots.tolist()]
    return blocks, rows


def _first_blocks(store: RecordStore | RowStore, records: Array) -> Array:
    placement, blocks = store.locate(records[records >= 0]), np.full(records.shape, -1)
    blocks[records >= 0] = np.array(placement.blocks, np.int64)[placement.firsts]
    return blocks


def hit_rate(policy: Policy, trace: Trace) -> float:
    lookups = misses = 0
    for keys in trace:
        absent = [key for key in keys if policy.use(key) < 0]
        for key in absent:
            policy.admit(key)
        lookups, misses = lookups + len(keys), misses + len(absent)
    return 1 - misses / max(1, lookups)


def curves_of(reader: PhraseReader) -> Curves | None:
    """Measures the hit rates on the held-out text, if there is any."""
    passages = reader.held_out()
    passages = [passage[: max(16, _MOST_TOKENS // len(passages))] for passage in passages[: _MOST_TOKENS // 16]]
    if not passages:
        return None
    blocks, rows = traces_of(reader, passages)
    plans = {budget: reader.plan(budget) for budget in _budgets()}
    whole = sum(len(numbers) for numbers, _ in reader.ranked_stores)
    dram = _curve(plans, whole, blocks)
    if not (store := reader.vector_store):
        return Curves(len(blocks), dram, [])
    plans = {budget: plan_rows(budget, store, len(store)) for budget in _budgets()}
    return Curves(len(blocks), dram, _curve(plans, len(store), rows))


def _budgets() -> Iterator[int]:
    """Yields sizes that grow as 1, 1.5, 2, 3, 4, 6 and so on."""
    return (step << power for power in range(11, 42) for step in (2, 3))


def _curve(plans: dict[int, Allotment], whole: int, trace: Trace) -> list[Point]:
    """Measures each budget up to the first that holds everything."""
    budgets = [budget for budget, (slots, _) in plans.items() if slots < whole]
    budgets = list(plans)[: len(budgets) + 1][-_MOST_POINTS:]
    return [Point(budget, hit_rate(Policy(*plans[budget]), trace)) for budget in budgets]


def suggested(curve: list[Point]) -> Point:
    return next((point for point in curve if point.hit_rate >= WANTED_HIT_RATE), curve[-1])
