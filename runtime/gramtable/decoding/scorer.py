"""Corrects logits on the CPU: by a bias for every token, and then by a small network for the table's candidates.

Probabilities are summed in float32 and in torch's order. Where the candidates hold nearly all of the probability, the
rest is mostly rounding, and any other sum would move their logits by up to 4e-3 from those that torch gives.
"""

import math

import numpy as np
from llvmlite.binding import get_host_cpu_features

from gramtable.decoding.compiling import Floats, Floats2D, Ints, WritableFloats, WritableFloats2D, kernel
from gramtable.decoding.evidence import feature_count
from gramtable_schemas.arrays import Array

LEAST_LOG_PROB = -20.0  # the network has seen too few tokens below this
LEAST_REST = 1e-3
LEAST_GROWTH = 1e-6
_CAUTIOUS_SHARE = 0.1
_TIE_BREAK = 1e-3  # of the model's logit is kept, or rounding would choose among tokens with equal counts

_CPU = get_host_cpu_features()
_LANES = 16 if _CPU.get("avx512f") else 8 if _CPU.get("avx2") else 4  # the floats in one of its vectors
_SUMMED_AT_ONCE = 2048
_LOG_2, _LOG2_E, _LEAST_EXPONENT = np.float32(math.log(2)), np.float32(1 / math.log(2)), np.float32(-80)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


def weight_rows(max_order: int) -> int:
    """Counts the scorer's rows: the evidence's features, two of the model's, the constant, and the output layer."""
    return feature_count(max_order) + 4


def cautious_weights(max_order: int) -> Array:
    """Makes a scorer of one unit, which lifts a token to a tenth of the probability that the table gives it."""
    weights = np.zeros((weight_rows(max_order), 1), np.float32)
    weights[-7:, 0] = 1, 0, 0, _TIE_BREAK - 1, 0, np.log(_CAUTIOUS_SHARE), 1
    return weights


@kernel
def _exp(exponent: float) -> float:
    """Computes e to a power of at most 0. Unlike the C library's, this is vectorised."""
    clamped = exponent if exponent > _LEAST_EXPONENT else _LEAST_EXPONENT
    power_of_2 = np.rint(clamped * _LOG2_E)
    remainder, series = clamped - power_of_2 * _LOG_2, np.float32(0)
    for coefficient in _TAYLOR:
        series = series * remainder + coefficient
    return series * np.int32((np.int32(power_of_2) + 127) << 23).view(np.float32)  # type: ignore[return-value]


@kernel
def _add_bias(logits: WritableFloats, bias: Floats, trust: float) -> float:
    """Adds the bias, and returns the highest logit."""
    highest = np.int32(-(2**31))
    for token in range(len(logits)):
        logits[token] += trust * bias[token]
        # As integers in the same order, because a maximum of floats that may be NaN is not vectorised.
        bits = np.float32(logits[token]).view(np.int32)
        highest = max(highest, np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)))
    return np.int32(highest ^ (highest >> 31 & 0x7FFFFFFF)).view(np.float32)  # type: ignore[return-value]


@kernel
def _log_sum_exp(logits: Floats, highest: float) -> float:
    """Computes it for the logits less the highest, with a running sum for each lane, as torch's `log_softmax` does."""
    sums = np.zeros(_LANES + _SUMMED_AT_ONCE, np.float32)
    for first in range(0, len(logits), _SUMMED_AT_ONCE):
        some = logits[first : first + _SUMMED_AT_ONCE]
        for place in range(len(some)):
            sums[place + _LANES] = sums[place] + _exp(some[place] - highest)
        for lane in range(_LANES):
            sums[lane] = sums[len(some) + lane]
    total = 0.0
    for lane in range(_LANES):
        total += sums[lane]
    return np.float32(math.log(total))  # type: ignore[return-value]


@kernel
def log_normalizer(logits: Floats) -> float:
    highest = logits.max()
    return highest + _log_sum_exp(logits, highest)  # type: ignore[no-any-return]


@kernel
def _score(features: Floats, log_prob: float, log_rest: float, weights: Floats2D, units: WritableFloats) -> float:
    """Runs the network on one candidate. `units` is scratch space."""
    for unit in range(len(units)):
        units[unit] = weights[-4, unit] * log_prob + weights[-3, unit] * log_rest + weights[-2, unit]
    for row in range(len(features)):
        feature = features[row]
        if feature != 0:
            for unit in range(len(units)):
                units[unit] += feature * weights[row, unit]
    score = np.float32(0)
    for unit in range(len(units)):
        score += max(units[unit], np.float32(0)) * weights[-1, unit]
    return score  # type: ignore[return-value]


@kernel
def correct_logits(
    logits: WritableFloats2D,
    trust: Floats,
    positions: Ints,
    tokens: Ints,
    features: Floats2D,
    ceilings: Floats,
    bias: Floats,
    weights: Floats2D,
    stop_tokens: Ints,
) -> None:
    """Changes `[positions, vocabulary]` logits in place. The tokens are those of `Evidence`, for this vocabulary."""
    if logits.shape != (len(trust), len(bias)) or len(weights) != features.shape[1] + 4:
        raise ValueError("the logits or the weights don't fit the evidence")
    log_probs, probabilities = np.empty(len(tokens), np.float32), np.empty(len(tokens), np.float32)
    units, stop = np.empty(weights.shape[1], np.float32), 0
    for position in range(len(logits)):
        row, first = logits[position], stop
        highest = _add_bias(row, bias, trust[position])
        while stop < len(positions) and positions[stop] == position:
            stop += 1
        if stop == first:
            continue
        log_total, rest, growth = _log_sum_exp(row, highest), np.float32(1 + LEAST_REST), 1.0
        for candidate in first + np.argsort(tokens[first:stop]):
            log_prob = float(np.float32(row[tokens[candidate]] - highest)) - float(log_total)
            log_probs[candidate] = log_prob if log_prob > LEAST_LOG_PROB else LEAST_LOG_PROB
            probabilities[candidate] = math.exp(log_probs[candidate])
            rest -= probabilities[candidate]
        log_rest = math.log(rest)
        for candidate in range(first, stop):
            score = _score(features[candidate], log_probs[candidate], log_rest, weights, units)
            change = min(trust[position] * score, ceilings[candidate])
            row[tokens[candidate]] += change
            growth += math.exp(log_probs[candidate] + change) - probabilities[candidate]
        # A table does not record where its documents end, so it must not talk the model out of stopping.
        for token in stop_tokens:
            row[token] += math.log(max(growth, LEAST_GROWTH))
