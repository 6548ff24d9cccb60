"""One table among threads and processes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import gramtable
from tests.support.files import contents


@pytest.fixture
def opener(folder_with_projection, engine):
    return lambda: gramtable.open(folder_with_projection, dram=70_000, gpu=2000, poll=engine.endswith("polled"))


def exercise(table, reference, naive, seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        ids = random.integers(len(table) // random.choice([1, 10]), size=random.choice([1, 30]))
        table.prefetch(ids)
        phrase = naive.phrases[ids[0]]
        assert table.find(phrase) == ids[0]
        assert list(zip(*table.continuations(ids[0]), strict=True)) == naive.top(phrase)
        np.testing.assert_array_equal(table.vectors(ids), reference[ids])


@pytest.fixture
def reference(table):
    return table.vectors(np.arange(len(table)))


def test_many_threads_read_and_decode(opener, reference, naive, model, ids):
    with opener() as table, gramtable.attach(model, table), ThreadPoolExecutor(8) as pool:
        expected = [model(row[None]).logits for row in ids]
        readers = [pool.submit(exercise, table, reference, naive, seed) for seed in range(5)]
        logits = list(pool.map(torch.no_grad()(lambda row: model(row[None]).logits), list(ids) * 10))
        assert [reader.result() for reader in readers] == [None] * 5
    assert all(map(torch.equal, logits, expected * 10))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_read_and_its_parent_both_go_on(opener, reference, naive):
    with opener() as table:

        def in_child():
            exercise(table, reference, naive, 1)
            table.close()

        table.prefetch([len(table) - 1])
        child = multiprocessing.get_context("fork").Process(target=in_child)
        with table.reader.tiers._lock:
            child.start()
        exercise(table, reference, naive, 2)
        child.join(60)
        child.kill()
        assert child.exitcode == 0
        exercise(table, reference, naive, 3)


def own_threads_and_descriptors(folder):
    """Those of other libraries come and go, so only a table's kinds are listed."""
    targets = {path.name: str(path.resolve()) for path in Path("/proc/self/fd").iterdir()}
    descriptors = {number for number, target in targets.items() if str(folder) in target or "io_uring" in target}
    return descriptors | {thread for thread in threading.enumerate() if thread.name.startswith("gramtable-")}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_closing_leaks_no_thread_or_descriptor(opener, folder_with_projection, reference, naive):
    before = own_threads_and_descriptors(folder_with_projection)
    with opener() as table:
        exercise(table, reference, naive, 0)
        table.prefetch([len(table) // 2])
        table.reader.tiers._loader.submit(int)
        opened = own_threads_and_descriptors(folder_with_projection) - before
    assert {type(each) for each in opened} == {str, threading.Thread}
    assert own_threads_and_descriptors(folder_with_projection) <= before


def test_closing_frees_the_cache_without_the_garbage_collector(opener):
    gc.disable()
    try:
        with opener() as table:
            cache = weakref.ref(table.reader.tiers)
        assert cache() is None
    finally:
        gc.enable()


def test_closing_under_a_reader_gives_it_an_error_and_no_wrong_row(opener, reference, naive):
    table = opener()
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(exercise, table, reference, naive, seed) for seed in range(30)]
        readers[0].result()
        table.close()
    assert all(isinstance(reader.exception(), gramtable.Error | None) for reader in readers)
    assert "closed" in str(readers[-1].exception())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_a_lock_changes_hands_goes_on(table):
    waiter, interval = threading.Thread(target=table.stats), sys.getswitchinterval()
    sys.setswitchinterval(10)
    try:
        with table.reader.tiers._lock:
            waiter.start()
            time.sleep(0.05)
        until = time.monotonic() + 0.05
        while time.monotonic() < until:  # the waiter gets the lock, but not the interpreter
            pass
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(5)
                table.stats()
            finally:
                os._exit(0)
    finally:
        sys.setswitchinterval(interval)
    waiter.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_read_only_folder_is_read_and_left_as_it_was(table_copy, naive):
    before, paths = contents(table_copy), [table_copy, *table_copy.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        with gramtable.open(table_copy, dram=0) as table:
            assert table.phrase(table.find(naive.phrases[-1])).tokens == naive.phrases[-1]
        assert contents(table_copy) == before
    finally:
        for path in paths:
            path.chmod(0o755)
