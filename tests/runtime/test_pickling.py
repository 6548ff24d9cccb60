import gc
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import gramtable
from tests.support.processors import own_processor


def test_a_table_and_a_processor_reopen_in_another_process(table_folder, ids, monkeypatch, tmp_path):
    tokens, logits = ids.numpy(), np.random.default_rng(0).normal(size=(3, 600)).astype(np.float32)
    monkeypatch.chdir(table_folder.parent)
    with gramtable.open(table_folder.name, dram="100KB") as table:
        processor = own_processor(table, back_off=False, strength=0.5, pad_token_id=int(tokens[0, -2]))
        expected = processor(tokens, logits)
        monkeypatch.chdir(tmp_path)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert pool.submit(table.phrase, 700).result() == table.phrase(700)
            assert pool.submit(table.stats).result()["resident_bytes"]["dram"] <= 100_000
            np.testing.assert_array_equal(pool.submit(processor, tokens, logits).result(), expected)
    assert len(pickle.dumps(processor)) < 1000


def test_a_copy_that_is_dropped_closes_its_files(table):
    pickled = pickle.dumps(own_processor(table))
    gc.collect()
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    for _ in range(3):
        pickle.loads(pickled)([300, 301], np.zeros(600))
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


def test_a_table_that_has_changed_or_gone_says_so(table_copy, stored_folder):
    with gramtable.open(table_copy) as table:
        pickled, processor = pickle.dumps(table), pickle.dumps(own_processor(table))
    with pytest.raises(gramtable.Error, match="is closed"):
        pickle.dumps(table)
    shutil.rmtree(table_copy)
    with pytest.raises(gramtable.Error, match=f"this process needs it at {table_copy}"):
        pickle.loads(processor)
    shutil.copytree(stored_folder / "passage-table", table_copy)
    with pytest.raises(gramtable.Error, match="has been rebuilt"):
        pickle.loads(pickled)
    assert pickle.loads(processor)([300, 301], np.zeros(600)).any()
