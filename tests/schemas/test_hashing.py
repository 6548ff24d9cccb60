import random
import unicodedata

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

import gramtable
from gramtable_schemas.hashing import decode_hashing, qwen_hashing
from tests.support.naive_hashing import naive_addresses


@pytest.mark.parametrize("seed", range(6))
def test_addresses_are_those_of_a_scalar_version(tokenizer, seed):
    choose = random.Random(seed)
    engram = gramtable.engram_hashings(tokenizer, choose.randrange(2, 9000), layers=[1, 15], seed=seed, pad_token_id=1)
    qwen = qwen_hashing([choose.getrandbits(50) | 1 for _ in range(4)], [5, 7, 11, 13, 17, 19], [3, 4])
    for hashing in (*engram, qwen):
        for length in (0, 1, 2, 40):
            rows = [[choose.choice([-1, 1, 3, *choose.sample(range(600), 5)]) for _ in range(length)] for _ in "ab"]
            assert hashing.addresses(rows).tolist() == [naive_addresses(hashing, row) for row in rows]
        assert decode_hashing(hashing.to_json().encode(), "text") == hashing


def test_each_head_of_each_layer_has_its_own_prime_and_each_layer_its_odd_multipliers(tokenizer):
    first, second = gramtable.engram_hashings(tokenizer, 1000, layers=[1, 15])
    primes = [n for n in range(1000, 1300) if all(n % divisor for divisor in range(2, n))]
    assert [*first.sizes, *second.sizes] == primes[:32]
    assert first.orders == (2,) * 8 + (3,) * 8
    multipliers = {*first.multipliers, *second.multipliers}
    assert len(multipliers) == 6
    assert all(number % 2 and number * max(first.classes) < 1 << 63 for number in multipliers)


def test_tokens_share_a_class_if_their_folded_text_is_equal():
    groups = [
        ["cafe", " Café", "CAFE\n", unicodedata.normalize("NFD", "café"), "\uff43afe"],
        ["fin", "\ufb01n"],
        [" ", "\n\n", "\t "],
        ["a b", "A \n b"],
        ["ab"],
        ["<0xE2>"],
        ["<0xE3>"],
    ]
    spellings = [text for group in groups for text in group]
    backend = Tokenizer(models.BPE({text: token for token, text in enumerate(spellings)}, [], byte_fallback=True))
    backend.decoder = decoders.ByteFallback()
    classes = gramtable.engram_hashings(backend, 10)[0].classes
    assert list(classes) == [number for number, group in enumerate(groups) for _ in group]


def test_bad_hashings_and_tokens_are_refused(tokenizer):
    (hashing,) = gramtable.engram_hashings(tokenizer, 10)
    for tokens in ([600], [-2], np.array([1.5])):
        with pytest.raises(gramtable.Error, match=r"[Tt]oken"):
            hashing.addresses(tokens)
    for text in (b"{", b'{"orders": [2]}', b'{"multipliers": [1], "orders": [2], "sizes": [5]}'):
        with pytest.raises(gramtable.Error, match="hashing"):
            decode_hashing(text, "file")
