import random

import numpy as np
import pytest

from gramtable_pipeline.mining.ordering import key_order, key_strings, rank_order, rank_strings
from gramtable_pipeline.writing import shards
from gramtable_schemas.arrays import Ragged


def random_keys(seed, count=500):
    choose = random.Random(seed)
    width, lengths = choose.choice([2, 3, 4]), choose.choices([1, 2, 3, 5, 16], k=count)
    return [bytes([length, *choose.choices([0, 0, 0, 1, 255], k=length * width)]) for length in lengths]


@pytest.mark.parametrize("seed", range(6))
def test_keys_and_ranks_sort_as_python_sorts_them(seed):
    keys, counts = random_keys(seed), np.random.default_rng(seed).choice([1, 2, 256, 1 << 40], 500)
    assert key_order(Ragged.of_bytes(keys)).tolist() == sorted(range(500), key=keys.__getitem__)
    ranked = sorted(range(500), key=lambda row: (-counts[row], keys[row]))
    assert rank_order(counts, Ragged.of_bytes(keys)).tolist() == ranked
    for width in (1, 12, 80):
        strings = rank_strings(counts, Ragged.of_bytes(keys), width)[ranked]
        assert (strings[1:] >= strings[:-1]).all()


@pytest.mark.parametrize("seed", range(6))
def test_strings_put_each_key_between_its_splits(seed):
    keys = random_keys(seed)
    splits = sorted(set(keys))[5:-120:9]
    found = np.array(splits).searchsorted(key_strings(Ragged.of_bytes(keys), max(map(len, splits))), "right")
    assert found.tolist() == [sum(split <= key for split in splits) for key in keys]


def test_a_piece_does_not_grow_with_the_table_and_nor_do_the_shards_multiply():
    for entries in (1, 33_554_432, 33_554_433, 10**8, 2**32 - 1):
        size, per_shard = shards.phrase_pieces(entries)
        assert size == 1 << 19
        assert -(-entries // (size * per_shard)) <= 64
