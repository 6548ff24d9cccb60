"""Fits the network that scores answers, on made-up questions. It needs no labels, and no language model."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gramtable.decoding.recall.grammar import FIRST_FUNCTION_KIND, Kind, kind_of
from gramtable.decoding.recall.sentences import Question, best_sentences, sentences_of
from gramtable.decoding.recall.spans import spans_of
from gramtable.retrieval.passages import PassageReader
from gramtable_pipeline.calibration.cues import cue_from
from gramtable_schemas.arrays import Array

_LEAST_CUES, _MOST_CUES, _CUES_PER_PASSAGE = 800, 4000, 4
_SAMPLED_PASSAGES = 2500
_UNANSWERABLE_SHARE = 0.25
_LEAST_WORDS = 6  # of a sentence
_UNITS, _EPOCHS, _BATCH, _RATE, _DECAY = 48, 6, 32, 0.01, 0.05


class Example(NamedTuple):
    features: Array  # of each span
    is_answer: Array


def fit_recall(reader: PassageReader) -> dict[str, Array] | None:
    """Returns None for a corpus that has no sentence to ask about."""
    examples = list(examples_from(reader))
    if not any(example.is_answer.any() for example in examples):
        return None
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # or the table's bytes would depend on the number of cores
    try:
        return fit_network(examples)
    finally:
        torch.set_num_threads(threads)


def examples_from(reader: PassageReader) -> Iterator[Example]:
    """Asks some questions with their own passage hidden, which teaches the network to keep quiet."""
    chance = random.Random(0)
    ids = np.array(sorted(chance.sample(range(reader.count), min(reader.count, _SAMPLED_PASSAGES))))
    passages = [sentences_of(*pair, reader) for pair in zip(ids.tolist(), reader.records(ids), strict=True)]
    usable = [(sentence, own) for own in passages for sentence in own if len(sentence.words) >= _LEAST_WORDS]
    words = [word for sentence, _ in usable[:: 1 + len(usable) // 4000] for word in sentence.words]
    strangers = [word for word in words if kind_of(word) in (Kind.CONTENT, Kind.PAST)] or words
    for _ in range(min(max(_LEAST_CUES, _CUES_PER_PASSAGE * reader.count), _MOST_CUES) if usable else 0):
        sentence, own = chance.choice(usable)
        nearby = [word for each in own[:4] for word in each.words if kind_of(word) < FIRST_FUNCTION_KIND] or strangers
        if not (cue := cue_from(sentence, nearby, strangers, chance)):
            continue
        hidden = sentence.passage if chance.random() < _UNANSWERABLE_SHARE else None
        if fit := best_sentences(reader, question := Question(cue.question, reader.analyzer), hidden):
            _, firsts, lasts, features = spans_of(question, fit)
            keys = [key for each in fit.sentences for key in each.keys]
            is_answer = np.array(
                [keys[first : last + 1] == cue.answer for first, last in zip(firsts, lasts, strict=True)]
            )
            if len(features) and (is_answer.any() or sentence.text not in [each.text for each in fit.sentences]):
                yield Example(features.astype(np.float16), is_answer)


@torch.enable_grad()
def fit_network(examples: list[Example]) -> dict[str, Array]:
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
