"""The table's side of the features: the tokens that have followed each position's phrases, and how often."""

import math
from typing import NamedTuple

import numpy as np

from gramtable.decoding.compiling import Bytes2D, Floats, Ints, Ints2D, Malformed, kernel
from gramtable.decoding.contexts import CONTEXT_TOKENS
from gramtable.decoding.step import Step
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES, END_BYTES
from gramtable_schemas.continuations import TOP_CONTINUATIONS
from gramtable_schemas.errors import damaged
from gramtable_schemas.keys import BOUNDARY

_DISCOUNT = 0.75
_HASH_SLOTS = 1024  # above the most candidates that a position can have


class Evidence(NamedTuple):
    """The candidates, by position: each token that has followed a phrase that ends there."""

    positions: Array  # among those that get logits
    tokens: Array
    estimates: Array  # the table's own probability
    features: Array  # the scorer's inputs that don't depend on the logits, in the order of docs/format.md
    ceilings: Array  # on what the scorer may add


def feature_count(max_order: int) -> int:
    return 3 * (max_order + 1) + 4


def continuation_blocks(step: Step) -> Array:
    """Finds the blocks that hold the continuations of the step's phrases."""
    store = step.reader.continuation_store
    return blocks_of(step.ids_by_order, store.record_offsets, store.blocks.start)


def gather_evidence(step: Step) -> Evidence:
    """Reads the continuations of the step's phrases, and computes the candidates' features."""
    table, store, numbers = step.table, step.reader.continuation_store, step.once(continuation_blocks)
    records = numbers, store.record_offsets, store.blocks.start, step.ids_by_order
    text = step.kept_contexts, step.trust[step.kept], table.frequencies, table.bias
    try:
        return Evidence(*step.visit(numbers.tolist(), compute_evidence, *records, *text))
    except Malformed as error:
        raise damaged(step.reader.path, str(error)) from None


@kernel
def block_of(number: int, offsets: Ints) -> int:
    """Finds the last place in the ascending `offsets` that holds at most `number`, or -1."""
    low, high = 0, len(offsets)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if offsets[middle] <= number else (low, middle)
    return low - 1


@kernel
def blocks_of(ids: Ints2D, record_offsets: Ints, first_block: int) -> Array:
    """Finds the IDs' distinct blocks. No continuation record is large enough to take two."""
    blocks, count = np.empty(ids.size, np.int64), 0
    for phrase in ids.flat:
        if 0 <= phrase < record_offsets[-1]:
            blocks[count] = first_block + block_of(phrase, record_offsets)
            count += 1
    return np.unique(blocks[:count])


@kernel
def _record_end(blocks: Bytes2D, row: int, place: int) -> int:
    end = 0
    for byte in range(END_BYTES):
        end |= np.int64(blocks[row, END_BYTES * place + byte]) << 8 * byte  # type: ignore[assignment]
    return end


@kernel
def _record_span(
    phrase: int, blocks: Bytes2D, rows: Ints, numbers: Ints, offsets: Ints, first_block: int
) -> tuple[int, int, int]:
    """Finds a phrase's record: its row in `blocks`, and its start and end there. `numbers` are those of the `rows`."""
    block = block_of(phrase, offsets)
    listed = block_of(first_block + block, numbers)
    if not (0 <= block < len(offsets) - 1 and 0 <= listed < len(rows) and numbers[listed] == first_block + block):
        raise Malformed("its index names a phrase that has no continuations")
    row = rows[listed]
    place, records = phrase - offsets[block], offsets[block + 1] - offsets[block]
    if records * END_BYTES > BLOCK_BYTES:
        raise Malformed("a block of continuations has too many records")
    start = _record_end(blocks, row, place - 1) if place else records * END_BYTES
    end = _record_end(blocks, row, place)
    if not start <= end <= BLOCK_BYTES:
        raise Malformed("a record of continuations lies outside its block")
    return row, start, end


@kernel
def _varint(blocks: Bytes2D, row: int, start: int, end: int) -> tuple[int, int]:
    """Reads one number, and returns it with the place of the next."""
    number = 0
    for place in range(start, min(end, start + 9)):
        number |= np.int64(blocks[row, place] & 0x7F) << 7 * (place - start)  # type: ignore[assignment]
        if blocks[row, place] < 0x80:
            return number, place + 1
    raise Malformed("a record of continuations ends inside a number")


@kernel
def _slot_of(token: int, slots: Ints, tokens: Ints, first: int) -> int:
    """Finds the token's slot in a hash table of candidates. One that holds a candidate before `first` is free."""
    slot = token * 40503 & (_HASH_SLOTS - 1)
    while slots[slot] >= first and tokens[slots[slot]] != token:
        slot = (slot + 1) & (_HASH_SLOTS - 1)
    return slot


@kernel
def compute_evidence(
    blocks: Bytes2D,
    rows: Ints,
    numbers: Ints,
    record_offsets: Ints,
    first_block: int,
    ids: Ints2D,
    contexts: Ints2D,
    trust: Floats,
    frequencies: Floats,
    bias: Floats,
) -> tuple[Array, Array, Array, Array, Array]:
    """Computes `Evidence`. The estimate is by absolute discounting: each order leaves a share to the next shorter."""
    (count, orders), length = ids.shape, contexts.shape[1]
    if not count == len(contexts) == len(trust) or orders * TOP_CONTINUATIONS >= _HASH_SLOTS:
        raise ValueError("the phrases don't fit the contexts")
    most = 0
    for phrase in ids.flat:
        most += TOP_CONTINUATIONS * (phrase >= 0)
    positions, tokens, estimates = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    features, ceilings = np.empty((most, 3 * orders + 4), np.float32), np.empty(most, np.float32)
    slots, sizes, stop = np.full(_HASH_SLOTS, -1), np.empty(2 * orders, np.float32), 0

    for position in range(count):
        first, left = stop, 1.0
        sizes[:] = 0
        for order in range(orders - 1, -1, -1):
            if ids[position, order] < 0:
                continue
            row, place, end = _record_span(ids[position, order], blocks, rows, numbers, record_offsets, first_block)
            total, place = _varint(blocks, row, place, end)
            distinct, place = _varint(blocks, row, place, end)
            sizes[order], sizes[orders + order] = math.log(1.0 + total), math.log(1.0 + distinct)
            for _ in range(TOP_CONTINUATIONS):
                if place == end:
                    break
                token, place = _varint(blocks, row, place, end)
                times, place = _varint(blocks, row, place, end)
                if not 0 < times <= total:
                    raise Malformed("a continuation's count does not fit its total")
                if token >= len(frequencies):  # the model lacks it
                    continue
                slot = _slot_of(token, slots, tokens, first)
                if slots[slot] < first:
                    slots[slot], positions[stop], tokens[stop], estimates[stop] = stop, position, token, 0
                    features[stop, :orders], ceilings[stop] = 0, np.inf
                    stop += 1
                features[slots[slot], order] = math.log(1.0 + times)
                estimates[slots[slot]] += (times - _DISCOUNT) * left / total
            if total:
                left *= _DISCOUNT * distinct / total
        if stop == first:
            continue

        context, text_tokens = contexts[position], 0
        for token in context:
            text_tokens += token != BOUNDARY
        log_length = math.log(1.0 + text_tokens)
        for candidate in range(first, stop):
            token = tokens[candidate]
            estimates[candidate] += left * frequencies[token]
            for column in range(2 * orders):
                features[candidate, orders + column] = sizes[column]
            features[candidate, -4] = math.log(frequencies[token])
            features[candidate, -3] = math.log(estimates[candidate])
            features[candidate, -2], features[candidate, -1] = log_length, bias[token]

        # The model copies from its context well enough, and with help it would loop. So a token that would repeat a
        # run of three gains nothing.
        for place in range(0 if length < CONTEXT_TOKENS else 1, length - 1):
            if context[place] == context[-1] and (context[place - 1] if place else BOUNDARY) == context[-2]:
                candidate = slots[_slot_of(context[place + 1], slots, tokens, first)]
                if candidate >= first:
                    ceilings[candidate] = -trust[position] * bias[tokens[candidate]]
    return positions[:stop], tokens[:stop], estimates[:stop], features[:stop], ceilings[:stop]
