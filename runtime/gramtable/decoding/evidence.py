"""What the table knows about some positions, gathered on the host into flat arrays."""

from typing import NamedTuple

import numpy as np

from gramtable.phrases.index import longest_of
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array, sorted_distinct
from gramtable_schemas.continuations import Continuations

_DISCOUNT = 0.75


class Evidence(NamedTuple):
    """The candidates: each token that has followed a phrase that ends at a position. They are in that order."""

    positions: Array
    tokens: Array
    estimates: Array  # the table's own probability
    features: Array  # log(1 + x) of each expert's count, total and distinct; then the logs of frequency and estimate


def feature_count(max_order: int) -> int:
    return 3 * (max_order + 1) + 2


def expert_ids(matches: Array, orders: int) -> Array:
    """A position has an expert for each order, and one more for the longest phrase beyond them."""
    ids = np.full((len(matches), orders + 1), -1)
    ids[:, : min(orders, matches.shape[1])] = matches[:, :orders]
    if matches.shape[1] > orders and matches[:, orders:].max(initial=-1) >= 0:
        ids[:, orders] = longest_of(matches[:, orders:])
    return ids


def gather_evidence(reader: PhraseReader, experts: Array, frequencies: Array) -> Evidence:
    return evidence_of(experts, reader.continuations(experts[experts >= 0]), frequencies)


def evidence_of(experts: Array, found: Continuations, frequencies: Array) -> Evidence:
    """`found` is for the experts that are not -1. `frequencies` has one for each of the model's tokens.

    The estimate is by absolute discounting: an expert gives up a part of each count to the next shorter one.
    """
    (count, width), vocab_size = experts.shape, len(frequencies)
    cells = (experts.reshape(-1) >= 0).nonzero()[0]
    sizes = np.zeros((2, count * width), np.float32)
    sizes[0, cells], sizes[1, cells] = found.totals, found.distinct
    totals, distinct = sizes = sizes.reshape(2, count, width)
    divisors = np.maximum(totals, 1)
    reaching = np.ones((count, width + 1), np.float32)  # what is left for the frequency, and for each expert
    np.where(totals > 0, _DISCOUNT * distinct / divisors, 1)[:, ::-1].cumprod(1, out=reaching[:, -2::-1])

    owners, tokens, counts = cells.repeat(found.kept), found.tokens, found.counts
    if tokens.max(initial=0) >= vocab_size:
        owners, tokens, counts = (values[tokens < vocab_size] for values in (owners, tokens, counts))
    keys = owners // width * vocab_size + tokens
    candidates = sorted_distinct(keys)
    which = candidates.searchsorted(keys)
    positions, tokens = np.divmod(candidates, vocab_size)
    shares = (counts - _DISCOUNT) * (reaching[:, 1:] / divisors).take(owners)
    estimates = np.bincount(which, shares, len(tokens)) + reaching[:, 0].take(positions) * frequencies.take(tokens)

    features = np.zeros((len(tokens), 3 * width + 2), np.float32)
    features[which, owners % width] = np.log1p(counts)
    features[:, width:-2] = np.log1p(sizes.transpose(1, 0, 2).reshape(count, 2 * width)).take(positions, 0)
    features[:, -2], features[:, -1] = np.log(frequencies.take(tokens)), np.log(estimates)
    return Evidence(positions, tokens, estimates, features)


def match_slots(reader: PhraseReader, matches: Array) -> Array:
    """The row of each match's vector, or -1."""
    return reader.slot_map.slots(matches.reshape(-1)).reshape(matches.shape)
