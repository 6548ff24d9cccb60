"""Each way of reading, against the bytes that were written."""

import errno
import fcntl
import gc
import os
import signal
import subprocess
import sys
import weakref
from contextlib import closing, suppress

import numpy as np
import pytest

import gramtable
from gramtable.storage import ring
from gramtable.storage.disk import BUFFER_BYTES, FLIGHT_BLOCKS, Disk
from gramtable.storage.generation import Generation
from gramtable.storage.io import Buffer
from gramtable.storage.tiers import Tiers
from gramtable_schemas.blocks import pack_rows
from tests.support.files import flip_bit, store_table
from tests.support.interrupts import interruptions

BLOCKS = np.random.default_rng(0).integers(0, 256, (700, 4096), np.uint8)


@pytest.fixture
def generation(tmp_path):
    store_table(tmp_path, 4096, [pack_rows(BLOCKS[:300]), pack_rows(BLOCKS[300:])])
    with closing(Generation(tmp_path)) as opened:
        yield opened


@pytest.fixture
def tiers(generation, engine):
    with closing(Tiers(Disk(generation, poll=engine.endswith("polled")), 400, [range(20)])) as opened:
        if opened.stats()["io"] != engine:
            pytest.skip(f"this system has no {engine}")
        yield opened


def refuse(*_):
    raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_reads_and_prefetches_gives_the_blocks(tiers, seed):
    random = np.random.default_rng(seed)
    for size in random.choice([0, 1, 3, 40, 129, 700], 40):
        numbers = random.choice(700, size, replace=False)
        if random.random() < 0.5:
            tiers.prefetch(numbers.tolist())
        else:
            np.testing.assert_array_equal(tiers.read(sorted(numbers.tolist())), BLOCKS[np.sort(numbers)])
    assert tiers.resident_bytes == 400 * 4096


def test_a_batch_is_one_submission_with_neighbours_merged_within_a_file(tiers, monkeypatch):
    submitted, submit = [], tiers.disk._submit
    monkeypatch.setattr(tiers.disk, "_submit", lambda reads, buffer: submitted.append(reads) or submit(reads, buffer))
    numbers = [5, 50, 51, 52, 298, 299, 300, 600]
    tiers.prefetch(numbers)
    tiers.prefetch(numbers)
    np.testing.assert_array_equal(tiers.read(numbers), BLOCKS[numbers])
    assert [[length // 4096 for *_, length in reads] for reads in submitted] == [[3, 2, 1, 1]]
    stats = tiers.stats()
    assert (stats["hits"]["ssd"], stats["prefetch"]) == (0, {"read": 7, "used": 7, "dropped": 0})


def test_the_engine_alone_reads_everything(tiers, monkeypatch):
    monkeypatch.setattr(tiers.disk, "_read_again", refuse)
    np.testing.assert_array_equal(tiers.read(list(range(0, 700, 2))), BLOCKS[::2])


def test_a_long_prefetch_goes_on_in_the_background_and_drops_the_least_useful(tiers):
    tiers.prefetch(list(range(699, 99, -1)))
    tiers._loader.submit(int).acquire()
    assert tiers.stats()["prefetch"] == {"read": 380, "used": 0, "dropped": 220}
    tiers.read(list(range(320, 700)))
    assert tiers.stats()["hits"]["ssd"] == 0


@pytest.mark.parametrize("refused", ["flag", "reads"])
def test_without_direct_io_reads_are_buffered(generation, engine, monkeypatch, refused):
    with monkeypatch.context() as patch:
        if refused == "flag":
            patch.delattr(os, "O_DIRECT", raising=False)
        else:
            patch.setattr(os, "preadv", refuse)
        disk = Disk(generation)
    with closing(Tiers(disk, 0)) as tiers:
        np.testing.assert_array_equal(tiers.read([0, 1, 699]), BLOCKS[[0, 1, 699]])
        assert tiers.stats()["direct"] is False


def test_short_reads_are_finished(tiers, monkeypatch):
    submit, preadv = tiers.disk._submit, os.preadv
    monkeypatch.setattr(tiers.disk, "_submit", lambda reads, buffer: submit([[*r[:3], 4096] for r in reads], buffer))
    for descriptor in tiers.disk._descriptors:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)  # direct reads can't be this short
    monkeypatch.setattr(os, "preadv", lambda descriptor, into, offset: preadv(descriptor, [into[0][:1000]], offset))
    np.testing.assert_array_equal(tiers.read([100, 101, 102]), BLOCKS[100:103])


def test_signals_interrupt_no_read(tiers):
    earlier = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    try:
        for _ in range(10):
            np.testing.assert_array_equal(tiers.read(list(range(700))), BLOCKS)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def test_reading_goes_on_after_ctrl_c(tiers):
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 2e-3, 200):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                tiers.read(list(range(0, 700, 2)))
                signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    np.testing.assert_array_equal(tiers.read(list(range(700))), BLOCKS)


def test_ctrl_c_anywhere_in_a_long_prefetch_leaves_prefetching_whole(tiers):
    for _ in interruptions(lambda: tiers.prefetch(list(range(100, 700))), within=("storage/tiers.py",)):
        tiers._loader.submit(int).acquire()
        tiers._policy.clear()
        before = tiers.stats()["prefetch"]["read"]
        tiers.prefetch(list(range(100, 700)))
        tiers._loader.submit(int).acquire()
        assert tiers.stats()["prefetch"]["read"] == before + 380
        tiers._policy.clear()


def test_ctrl_c_anywhere_in_a_read_strands_no_buffer_and_no_room(tiers, monkeypatch):
    buffers, allocate = [], Buffer.allocate

    def noted(blocks):
        buffers.append(weakref.ref((buffer := allocate(blocks)).blocks))
        return buffer

    def prefetch_and_read():
        tiers._policy.clear()
        tiers.prefetch([30, 40])
        np.testing.assert_array_equal(tiers.read([5, 30, 40, 50]), BLOCKS[[5, 30, 40, 50]])

    monkeypatch.setattr(Buffer, "allocate", noted)
    for _ in interruptions(prefetch_and_read, within=("storage/tiers.py", "storage/disk.py", "storage/ring.py")):
        prefetch_and_read()
    tiers._policy.clear()
    tiers.prefetch(list(range(100, 480)))
    assert tiers.stats()["prefetch"]["dropped"] == 0
    tiers.close()
    gc.collect()
    assert sum(buffer() is not None for buffer in buffers) <= BUFFER_BYTES // (FLIGHT_BLOCKS * 4096) < len(buffers)


@pytest.mark.parametrize("engine", ["io_uring"], indirect=True)
def test_ctrl_c_anywhere_in_a_submission_queues_no_read_that_the_ring_forgets(tiers):
    """The kernel would write to a freed buffer, and later reads could take its place in the queue."""
    engine = tiers.disk._engine
    before = engine._serial
    for _ in interruptions(lambda: tiers.disk.start([30, 40]), within=("storage/ring.py",)):
        assert list(engine._unfinished) == list(range(before, engine._serial))


@pytest.mark.parametrize("engine", ["io_uring"], indirect=True)
def test_a_submission_that_is_interrupted_is_made_later(tiers, monkeypatch):
    syscall, failures = ring._syscall, [InterruptedError(), BlockingIOError()]

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return syscall(*arguments)

    monkeypatch.setattr(ring, "_syscall", flaky)
    monkeypatch.setattr(tiers.disk, "_read_again", refuse)
    np.testing.assert_array_equal(tiers.read([30, 90]), BLOCKS[[30, 90]])


_AFTER_MAIN = """
import pathlib, sys, threading, unittest.mock
from gramtable.storage import disk, generation, tiers

disk.Ring = unittest.mock.Mock(side_effect=PermissionError)
blocks = tiers.Tiers(disk.Disk(generation.Generation(pathlib.Path(sys.argv[1]))), 400)

def serve():
    threading.main_thread().join()
    blocks.prefetch(list(range(300)))
    print(blocks.read([5, 600]).sum())

threading.Thread(target=serve).start()
"""


def test_a_thread_goes_on_reading_after_the_main_one_has_returned(generation):
    command = [sys.executable, "-c", _AFTER_MAIN, generation.folder.parent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == (f"{BLOCKS[[5, 600]].sum()}\n", "")


def test_a_long_prefetch_that_loses_a_race_with_closing_does_nothing(tiers):
    tiers.close()
    tiers.prefetch(list(range(700)))
    with pytest.raises(gramtable.Error, match="closed"):
        tiers.read([100])


def test_damage_met_in_the_background_reaches_only_who_needs_that_block(tiers, generation):
    flip_bit(generation.folder / "part-00000.blocks", 101 * 4096 + 7)
    os.truncate(generation.folder / "part-00001.blocks", 100 * 4096 + 512)
    tiers.prefetch([100, 101, 399, 400])
    np.testing.assert_array_equal(tiers.read([100, 399]), BLOCKS[[100, 399]])
    for number, message in ((101, "checksum of block 101"), (400, "ends before block 100")) * 2:
        with pytest.raises(gramtable.CorruptTable, match=message):
            tiers.read([number])


def test_an_io_error_names_the_file(tiers, generation, monkeypatch):
    with monkeypatch.context() as patch, (generation.folder / "unreadable").open("wb") as unreadable:
        patch.setattr(tiers.disk, "_descriptors", [unreadable.fileno()] * 2)
        unreadable.truncate(1 << 22)
        tiers.prefetch([50])
        with pytest.raises(gramtable.Error, match=r"Can't read block 50 of .*part-00000"):
            tiers.read([50])
    np.testing.assert_array_equal(tiers.read([50]), BLOCKS[[50]])
