"""What a step does to one row of logits, in plain Python and float64. It shares no code with the kernels."""

import math
from itertools import takewhile

import numpy as np


def trust_in(tokens, arrays):
    total = sum(map(int, arrays.get("opening", ()))) + sum(
        int(arrays["affinity"][token]) for token in tokens[-64:] if token >= 0
    )
    return 1 / (1 + math.exp(-1 - total / 256))


def candidate_features(token, records, frequency):
    """`records` has the total, the number of distinct tokens and the kept counts of each order, shortest first."""
    estimate = frequency
    for total, distinct, counts in records:
        if total:
            estimate = (max(counts.get(token, 0) - 0.75, 0) + 0.75 * distinct * estimate) / total
    totals, distinct, counts = zip(*records, strict=True)
    logs = map(math.log1p, [*(kept.get(token, 0) for kept in counts), *totals, *distinct])
    return [*logs, math.log(frequency), math.log(estimate)]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits)


def corrected(naive, arrays, tokens, logits, stop_tokens, max_order=5):
    """Applies the continuations of a `NaiveTable` and the back-off. A token of -1 is padding."""
    tokens = list(tokens[-128:])
    trust, bias, scorer = trust_in(tokens, arrays), arrays["bias"], arrays["scorer"]
    logits = logits.astype(float) + trust * bias
    text = list(takewhile(lambda token: token >= 0, reversed(tokens)))[::-1]
    records = [(0, 0, {})] * (max_order + 1)
    for phrase in naive.ending_at(text, len(text) - 1):
        following = naive.following[phrase]
        records[min(len(phrase) - 1, max_order)] = following.total(), len(following), dict(naive.top(phrase))

    log_probs, changes = log_softmax(logits), np.zeros(len(logits))
    candidates = sorted({token for *_, counts in records for token in counts})
    floored = np.maximum(log_probs, -20)
    log_rest = math.log(1.001 - np.exp(floored[candidates]).sum())
    padded = [-1] * (128 - len(tokens)) + tokens
    runs_of_three = {tuple(padded[start : start + 3]) for start in range(126)}
    for token in candidates:
        inputs = candidate_features(token, records, arrays["frequencies"][token])
        inputs += [math.log1p(sum(each >= 0 for each in tokens)), bias[token], floored[token], log_rest, 1]
        score = np.maximum(np.array(inputs) @ scorer[:-1], 0) @ scorer[-1]
        changes[token] = trust * (min(score, -bias[token]) if (*padded[-2:], token) in runs_of_three else score)
    growth = 1 + np.exp(floored) @ np.expm1(changes)
    changes[stop_tokens] += math.log(max(growth, 1e-6))
    return logits + changes
