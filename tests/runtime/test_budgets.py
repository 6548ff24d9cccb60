import os

import numpy as np
import pytest
import torch

import gramtable
from gramtable.decoding.matching import MISSES, cold_pages
from gramtable.storage.budget import hottest
from gramtable.storage.device import decode_rows
from gramtable.storage.policy import Policy
from gramtable_schemas.rows import decode_vectors, encode_vectors, vector_format


@pytest.mark.parametrize("slots", [0, 1, 2, 7, 50])
def test_a_slot_always_holds_the_key_that_it_is_given_for(slots):
    random, pinned = np.random.default_rng(slots), range(3, 3 + slots // 2)
    policy, held = Policy(slots, [pinned]), dict(enumerate(pinned))
    for key in random.zipf(1.3, 2000).tolist():
        is_ahead = random.random() < 0.3
        if not is_ahead and (slot := policy.use(key)) >= 0:
            assert held[slot] == key
        elif key not in policy and (slot := policy.admit(key, is_ahead)) >= 0:
            held[slot] = key
    assert sorted(held) == list(range(slots))


@pytest.mark.parametrize("ahead", [False, True])
def test_a_scan_evicts_nothing_that_was_used_twice(ahead):
    policy = Policy(10)
    for key in range(8):
        policy.admit(key)
        policy.use(key)
    for key in range(100, 200):
        policy.admit(key, ahead)
        if ahead:
            policy.use(key)
    assert all(key in policy for key in range(8))


def test_the_store_with_more_phrases_in_a_block_is_pinned_no_further_than_it_pays():
    small_records = range(100), lambda blocks: 250 * np.arange(blocks + 1)
    large_rows = range(100, 5000), lambda blocks: 5 * np.arange(blocks + 1)
    first, second = hottest([small_records, large_rows], 300)
    assert (first, second) == (range(100), range(100, 300))
    assert [len(blocks) for blocks in hottest([small_records, large_rows], 20)] == [10, 10]


@pytest.mark.parametrize("dram", [0, 5000, 60_000, 200_000])
def test_the_budgets_hold_and_change_no_answer(folder_with_projection, model, naive, tokenizer, texts, dram):
    tokens = tokenizer("".join(texts[:20]))["input_ids"][:1500]
    with gramtable.open(folder_with_projection, dram=dram, gpu=1000) as table, gramtable.attach(model, table):
        assert table.match(tokens).tolist() == naive.match(tokens)
        for _ in range(2):
            model(torch.tensor([tokens]))
        stats = table.stats()
    held = stats["resident_bytes"]
    assert held["dram"] + held["index"] <= dram
    assert (held["index"] > 0) == (dram > 0)
    assert 900 < held["gpu"] <= 1000
    assert stats["hits"]["gpu"] > 0


def test_the_page_named_for_a_key_holds_it(table, naive):
    index = table.reader.index
    index.hold([])
    for phrase in (phrase for phrase in naive.phrases[::37] if len(phrase) <= index.max_order + 1):
        key = bytes([len(phrase)]) + np.array(phrase, ">u2").tobytes()
        places = cold_pages(index, np.array([phrase]), np.zeros(MISSES, np.uint64))
        pages = [os.pread(descriptor, os.sysconf("SC_PAGE_SIZE"), at) for descriptor, at in places]
        assert len(pages) <= len(phrase)
        assert any(key + naive.ids[phrase].to_bytes(4, "little") in page for page in pages)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (4, 8)])
def test_the_device_decodes_rows_as_the_host_does(dtype, shape):
    row_format = vector_format(dtype, shape[1])
    rows = encode_vectors(np.random.default_rng(0).normal(size=shape), row_format)
    np.testing.assert_array_equal(decode_rows(torch.from_numpy(rows), row_format), decode_vectors(rows, row_format))
