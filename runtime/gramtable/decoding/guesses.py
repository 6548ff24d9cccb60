"""Guesses a step's next token, and ranks the blocks that the next step would then read."""

import math
from typing import NamedTuple

import numpy as np

from gramtable.decoding.compiling import Floats, Floats2D, Ints, Ints2D, kernel
from gramtable.decoding.contexts import CONTEXT_TOKENS
from gramtable.decoding.evidence import block_of
from gramtable.decoding.step import EVERY_POSITION, Step
from gramtable.storage.stores import RowStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import BLOCK_BYTES

_BLOCKS_PER_GUESS = 2  # the queue's bound, for each token that may be guessed


class Guess(NamedTuple):
    step: Step  # the next, with a context for each guessed token
    probabilities: Array


def guess_next(step: Step, positions: Array, tokens: Array, scores: Array, is_last: Array, top_k: int) -> Guess:
    """Chooses the candidates with the highest log `scores` after each row's last position, and asks for their pages."""
    contexts, probabilities = _likeliest(step.kept_contexts, positions, tokens, scores, is_last, top_k)
    following = Step(step.table, contexts, EVERY_POSITION)
    following.prefetch_index()
    return Guess(following, probabilities)


def prefetch_guessed(guess: Guess, vectors: tuple[RowStore, Array] | None) -> None:
    """Starts reading the guessed phrases' continuations, and their vectors at these addresses.

    Blocks are ranked by probability * usefulness * tier benefit. A longer phrase is the more useful, and a vector as
    useful as the longest. The benefit is nothing for what a tier holds already, and the same for all on the SSD.
    """
    reader, store = guess.step.reader, guess.step.reader.continuation_store
    addresses, row_bytes = (vectors[1], vectors[0].row_bytes) if vectors else (np.empty(0, np.int64), 0)
    records = guess.step.ids_by_order, store.record_offsets, store.blocks.start
    blocks = _ranked_blocks(guess.probabilities, *records, addresses, row_bytes)
    reader.tiers.prefetch(list(dict.fromkeys(blocks.tolist())), _BLOCKS_PER_GUESS * len(guess.probabilities))


@kernel
def dot_rows(states: Floats2D, matrix: Floats2D, rows: Ints, tokens: Ints) -> Array:
    """Multiplies each of these rows of `states` with its token's row of the matrix."""
    products = np.zeros(len(tokens), np.float32)
    if states.shape[1] != matrix.shape[1] or len(rows) != len(tokens):
        raise ValueError("the states don't fit the matrix")
    for place, token in enumerate(tokens):
        if 0 <= token < len(matrix) and 0 <= rows[place] < len(states):
            state, weights, total = states[rows[place]], matrix[token], np.float32(0)
            for unit in range(len(state)):
                total += state[unit] * weights[unit]
            products[place] = total
    return products


@kernel
def _likeliest(
    contexts: Ints2D, positions: Ints, tokens: Ints, scores: Floats, is_last: Ints, top_k: int
) -> tuple[Array, Array]:
    if not len(positions) == len(tokens) == len(scores) or len(is_last) != len(contexts):
        raise ValueError("the scores don't fit the candidates")
    chosen, probabilities = np.empty(len(tokens), np.int64), np.empty(len(tokens), np.float32)
    count = stop = 0
    for position in range(len(contexts)):
        first = stop
        while stop < len(positions) and positions[stop] == position:
            stop += 1
        if stop == first or not is_last[position]:
            continue
        own, total = scores[first:stop], 0.0
        order = np.argsort(-own)
        for score in own:
            total += math.exp(score - own[order[0]])
        for place in order[:top_k]:
            chosen[count], probabilities[count] = first + place, math.exp(own[place] - own[order[0]]) / total
            count += 1
    kept = min(contexts.shape[1], CONTEXT_TOKENS - 1)
    following = np.empty((count, kept + 1), np.int64)
    for row in range(count):
        following[row, :kept] = contexts[positions[chosen[row]], contexts.shape[1] - kept :]
        following[row, kept] = tokens[chosen[row]]
    return following, probabilities[:count]


@kernel
def _ranked_blocks(
    probabilities: Floats, ids: Ints2D, record_offsets: Ints, first_block: int, addresses: Ints, row_bytes: int
) -> Array:
    if len(ids) != len(probabilities) or len(addresses) > len(ids):
        raise ValueError("the phrases don't fit the guesses")
    most = ids.size + len(addresses) * (row_bytes // BLOCK_BYTES + 2)
    blocks, priorities, count = np.empty(most, np.int64), np.empty(most, np.float32), 0
    for row, probability in enumerate(probabilities):
        if row < len(addresses) and addresses[row] >= 0:
            for block in range(addresses[row] // BLOCK_BYTES, (addresses[row] + row_bytes - 1) // BLOCK_BYTES + 1):
                blocks[count], priorities[count] = block, probability
                count += 1
        orders = (ids[row] >= 0).sum()
        for order, phrase in enumerate(ids[row]):
            if 0 <= phrase < record_offsets[-1]:
                blocks[count] = first_block + block_of(phrase, record_offsets)
                priorities[count] = probability * min(1, (order + 1) / orders)
                count += 1
    return blocks[np.argsort(-priorities[:count], kind="mergesort")]
