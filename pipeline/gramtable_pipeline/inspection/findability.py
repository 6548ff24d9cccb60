"""Tells how well a table's passages can be found, by searching for a few words of some."""

import random
from typing import NamedTuple

import numpy as np

from gramtable.retrieval.bm25 import WordQuery
from gramtable.retrieval.passages import PassageReader
from gramtable_schemas.passages import spell
from gramtable_schemas.words import words_in

_SAMPLED_PASSAGES, _WORDS, _WINDOW = 100, 6, 12


class Findability(NamedTuple):
    tried: int
    words: int
    found_first: int


def findability_of(reader: PassageReader) -> Findability:
    chance, found = random.Random(0), []
    ids = sorted(chance.sample(range(reader.count), min(reader.count, _SAMPLED_PASSAGES)))
    for number, record in zip(ids, reader.records(np.array(ids)), strict=True):
        if len(words := words_in(spell(record.tokens, reader.spellings))) >= _WINDOW:
            window = words[chance.randint(0, len(words) - _WINDOW) :][:_WINDOW]
            chosen = [window[place] for place in sorted(chance.sample(range(_WINDOW), _WORDS))]
            best, _ = WordQuery(reader.index, reader.analyzer.query(" ".join(chosen))).best(1, range(reader.count))
            found.append(best.tolist() == [number])
    return Findability(len(found), _WORDS, sum(found))
