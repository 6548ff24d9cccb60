"""Mixes the tokens that passages offer into a model's distribution, on the CPU."""

import math
from typing import NamedTuple

import numpy as np

from gramtable.decoding.compiling import Floats, Ints, WritableFloats2D, kernel
from gramtable.decoding.scorer import log_normalizer
from gramtable_schemas.arrays import Array

LEAST_LOG_PROB = -50.0  # a lower logit has been masked, and stays so


class Offers(NamedTuple):
    """Position `positions[i]` gains `odds[i]` times its mass, shared by `weight * probability ** exponents[i]`.

    A share of `null_shares[i]` goes to no token.
    """

    positions: Array
    owners: Array  # for each token, its place in `positions`, ascending
    tokens: Array
    log_weights: Array
    odds: Array
    exponents: Array
    null_shares: Array
    strengths: Array


@kernel
def mix_logits(
    logits: WritableFloats2D,
    positions: Ints,
    owners: Ints,
    tokens: Ints,
    log_weights: Floats,
    odds: Floats,
    exponents: Floats,
    null_shares: Floats,
    strengths: Floats,
) -> None:
    stop, log_probs, shares = 0, np.empty(len(tokens)), np.empty(len(tokens))
    for owner, position in enumerate(positions):
        row, first, total = logits[position], stop, null_shares[owner] + 1e-300
        log_total = log_normalizer(row)
        while stop < len(owners) and owners[stop] == owner:
            log_probs[stop] = row[tokens[stop]] - log_total
            is_allowed = log_probs[stop] > LEAST_LOG_PROB
            shares[stop] = math.exp(log_weights[stop] + exponents[owner] * log_probs[stop]) if is_allowed else 0
            total += shares[stop]
            stop += 1
        for place in range(first, stop):
            if shares[place] > 0:
                row[tokens[place]] += strengths[owner] * math.log1p(
                    odds[owner] * shares[place] / total / math.exp(log_probs[place])
                )
