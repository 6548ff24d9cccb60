"""Fits the network that scores answers. It needs no labels, and no language model."""

import numpy as np
import torch

from gramtable_pipeline.calibration.span_examples import Example
from gramtable_schemas.arrays import Array

_UNITS, _EPOCHS, _BATCH, _RATE, _DECAY = 48, 6, 32, 0.01, 0.05


def fit_network(examples: list[Example]) -> dict[str, Array]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # or the table's bytes would depend on the number of cores
    try:
        return _fit(examples)
    finally:
        torch.set_num_threads(threads)


@torch.enable_grad()
def _fit(examples: list[Example]) -> dict[str, Array]:
    """Maximises the probability of the answer among a question's spans and "none of them", whose score is 0."""
    generator, inputs = np.random.default_rng(0), examples[0].features.shape[1]
    hidden, output = (
        torch.tensor(generator.normal(0, 0.1, shape), dtype=torch.float32, requires_grad=True)
        for shape in ((inputs + 1, _UNITS), _UNITS)
    )
    order = np.concatenate([generator.permutation(len(examples)) for _ in range(_EPOCHS)])
    batches = np.array_split(order, max(len(order) // _BATCH, min(len(order), 300)))
    optimizer = torch.optim.AdamW([hidden, output], weight_decay=_DECAY)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=len(batches))
    for numbers in batches:
        batch = [examples[number] for number in numbers]
        features, is_answer = (torch.from_numpy(np.concatenate(column)) for column in zip(*batch, strict=True))
        owners = torch.from_numpy(np.arange(len(batch)).repeat([len(example.is_answer) for example in batch]))
        odds = (torch.addmm(hidden[-1], features.float(), hidden[:-1]).relu() @ output).clamp(-30, 30).exp()
        total, right = (torch.zeros(len(batch)).index_add(0, owners, values) for values in (odds, odds * is_answer))
        optimizer.zero_grad()
        (total.log1p() - right.where(right > 0, 1).log()).mean().backward()
        optimizer.step()
        rates.step()
    return {"hidden": hidden.detach().numpy(), "output": output.detach().numpy()}
