"""How the kernels are compiled, and that nothing from a file or a caller takes them out of bounds."""

import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest

import gramtable
from gramtable.decoding import evidence
from gramtable.decoding.continuations import Continuations
from gramtable.decoding.drafter import Drafter
from gramtable.decoding.step import CalibratedTable
from gramtable.decoding.vectors import all_slots, locate_rows, read_longest_at_once, read_rows
from gramtable.phrases import index
from gramtable.storage import disk
from gramtable.storage.generation import Generation, read_manifest
from gramtable_schemas.manifest import encode_manifest
from tests.support.processors import own_processor

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE, VOCAB_SIZE = FIXTURES / "version-1", 600
DRAM = [30_000, "256MiB"]  # through the tiers, and in one call


@pytest.fixture(scope="module")
def contexts():
    with gramtable.open(TABLE) as table:
        return [table.phrase(number).tokens for number in range(0, len(table), 9)]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TABLE, tmp_path / "table")


def through_every_kernel(table, contexts, vocab_size=VOCAB_SIZE, **changed):
    reader = table.reader
    arrays = reader.generation.calibrations()[0].arrays | changed
    calibrated = CalibratedTable(table.reader, arrays, vocab_size, (0, -1, vocab_size, 1 << 40))
    calibrated.methods.append(Continuations(calibrated))
    step, logits = calibrated.begin(contexts), np.zeros((len(contexts), vocab_size), np.float32)
    step.apply(logits)
    read_rows(step, reader.vector_store, locate_rows(reader.vector_store, all_slots(step).ravel()))
    if reader.is_pinned_whole:
        read_longest_at_once(step, reader.vector_store)
    list(islice(Drafter(calibrated).guesses(np.array(contexts[0], np.int64)), 4))
    return logits


def test_these_tests_run_with_bounds_checks():
    with pytest.raises(IndexError):
        evidence._record_end(np.zeros((1, 8), np.uint8), 0, 2)


@pytest.mark.parametrize("store", ["continuations", "slots", "vectors"])
def test_forged_blocks_and_maps_whose_checksums_match(folder, contexts, monkeypatch, store):
    monkeypatch.setattr(disk, "checksum", lambda _: ANY)
    monkeypatch.setattr(disk, "block_checksums", lambda blocks: [ANY] * len(blocks))
    choose, paths, outcomes = random.Random(0), sorted(folder.glob(f"*/{store}-*")), set()
    for _ in range(120):
        whole = (path := choose.choice(paths)).read_bytes()
        forged, (start, stop) = bytearray(whole), choose.choice([(0, len(whole)), (0, 400), (-6, 0)])
        for _ in range(choose.choice([1, 4, 100])):
            forged[choose.randrange(start, stop)] = choose.choice([0, 0x7F, 0x80, 0xFF, choose.randrange(256)])
        path.write_bytes(forged)
        try:
            with gramtable.open(folder, dram=choose.choice(DRAM)) as table:
                through_every_kernel(table, contexts)
            outcomes.add("decoded")
        except gramtable.CorruptTable:
            outcomes.add("refused")
        path.write_bytes(whole)
    assert outcomes == ({"decoded", "refused"} if store == "continuations" else {"decoded"})


@pytest.mark.parametrize("dram", DRAM)
@pytest.mark.parametrize("phrase", [1211, 1212, 1 << 31, (1 << 32) - 2])
def test_an_index_that_names_any_phrase(folder, contexts, monkeypatch, phrase, dram):
    monkeypatch.setattr(Generation, "check", lambda *_: None)
    monkeypatch.setattr(index, "_MOST_HOT_KEYS", 0)
    for path in folder.glob("*/index-*"):
        entry = b"\1" + np.array(contexts[0], ">u2").tobytes()
        path.write_bytes(path.read_bytes().replace(entry + bytes(4), entry + phrase.to_bytes(4, "little")))
    with gramtable.open(folder, dram=dram) as table:
        if phrase < len(table):
            assert np.isfinite(through_every_kernel(table, contexts)).all()
        else:
            with pytest.raises(gramtable.CorruptTable, match="names a phrase that has no continuations"):
                through_every_kernel(table, contexts)


@pytest.mark.parametrize("dram", [0, *DRAM])
def test_forged_pages_of_the_index(folder, contexts, monkeypatch, dram):
    monkeypatch.setattr(index, "_MOST_HOT_KEYS", 0)
    choose, path, outcomes = random.Random(0), max(folder.glob("*/index-*"), key=os.path.getsize), set()
    whole = path.read_bytes()
    with gramtable.open(folder, dram=dram) as table, path.open("r+b", buffering=0) as file:
        for _ in range(150):
            page = choose.randrange(2, len(whole) // 4096) * 4096
            for _ in range(choose.choice([1, 4, 400])):
                place = page + choose.randrange(choose.choice([24, 4096]))
                os.pwrite(file.fileno(), bytes([choose.choice([0, 1, 0xFF, choose.randrange(256)])]), place)
            try:
                through_every_kernel(table, contexts)
                outcomes.add("decoded")
            except gramtable.CorruptTable:
                outcomes.add("refused")
            os.pwrite(file.fileno(), whole, 0)
    assert outcomes == {"decoded", "refused"}


@pytest.mark.parametrize("field", ["max_order", "longest", "token_bytes"])
def test_a_manifest_with_any_shape_of_keys(folder, contexts, field):
    manifest, refused = read_manifest(folder), 0
    for value in (-1, 0, 1, 2, 4, 5, 16, 40, 1 << 40):
        forged = replace(manifest, index=replace(manifest.index, **{field: value}))
        (folder / "manifest.json").write_bytes(encode_manifest(forged))
        try:
            with gramtable.open(folder) as table:
                through_every_kernel(table, contexts)
        except gramtable.CorruptTable:
            refused += 1
    assert refused >= 4


@pytest.mark.parametrize("name", ["frequencies", "bias", "affinity", "opening", "scorer"])
def test_a_calibration_with_arrays_of_any_shape(contexts, name):
    decoded = 0
    with gramtable.open(TABLE) as table:
        for shape in ((), (0,), (5,), (5000,), (20,), (20, 0), (20, 3), (3, 20), (20, 2, 2)):
            with suppress(gramtable.CorruptTable):
                decoded += len(through_every_kernel(table, contexts, **{name: np.ones(shape, np.float32)})) > 0
    assert decoded >= 2


@pytest.mark.parametrize("vocab_size", [1, 50, 70_000])
def test_any_tokens_and_any_vocabulary(contexts, vocab_size):
    odd = [[token, *contexts[-1], token] for token in (-1, -7, 600, 65_536 + 5, 1 << 62, -(1 << 63))]
    with gramtable.open(TABLE) as table:
        for batch in ([*contexts, *odd, []], np.array(contexts[-1])[:, None], np.empty((2, 0), int)):
            assert np.isfinite(through_every_kernel(table, batch, vocab_size)).all()


def test_any_logits(contexts):
    with gramtable.open(TABLE) as table:
        processor = own_processor(table)
        for value in (np.nan, np.inf, -np.inf, 3e38):
            assert processor(contexts[5], np.full(VOCAB_SIZE, value, np.float32)).shape == (VOCAB_SIZE,)
        step = processor._for_size(VOCAB_SIZE).begin(contexts[:2])
        for shape in ((1, VOCAB_SIZE), (3, VOCAB_SIZE), (2, VOCAB_SIZE - 1)):
            with pytest.raises(gramtable.Error, match="logits of the shape"):
                step.apply(np.zeros(shape, np.float32))


_WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None, tokenizers=None)
import numba.extending, numpy as np, gramtable
from gramtable_schemas.held_out import decode_held_out
import json

assert gramtable.__file__.startswith(sys.argv[2])
with gramtable.open(f"{sys.argv[1]}/version-1") as table:
    model = json.load(open(f"{sys.argv[1]}/version-1/manifest.json"))["tokenizer"]["model"]
    processor = gramtable.logits_processor(table, model=model, pad_token_id=7)
    modules = [module for name, module in sys.modules.items() if name.startswith("gramtable.decoding.")]
    kernels = {each for module in modules for each in vars(module).values() if numba.extending.is_jitted(each)}
    assert len(kernels) > 10 and all(len(each.signatures) == 1 and each.targetoptions["nogil"] for each in kernels)
    with open(f"{sys.argv[1]}/version-1/generation-1/held-out.zst", "rb") as file:
        tokens = np.concatenate(decode_held_out(file.read()))
    logits = processor(tokens[:200], 3 * np.random.RandomState(0).randn(4, 600).astype(np.float32)[3])
np.testing.assert_allclose(logits, np.load(f"{sys.argv[1]}/version-1-logits.npz")["processor"][3], atol=1e-4)
assert all(len(each.signatures) == 1 for each in kernels)
print(sum(bool(each.stats.cache_hits) for each in kernels) / len(kernels))
"""


def share_loaded_from_the_cache(package, environment):
    command = [sys.executable, "-c", _WITHOUT_TORCH, FIXTURES, package]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return float(done.stdout)


def test_a_new_process_loads_the_kernels_from_disk_and_needs_no_torch():
    assert share_loaded_from_the_cache(Path(gramtable.__file__).parent, os.environ) == 1


@pytest.mark.slowest
def test_with_nowhere_to_write_the_kernels_are_compiled_before_the_first_token(tmp_path):
    """Files stand where the caches' folders would be, because permissions don't stop root. Bounds checks are off."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(gramtable.__file__).parent, tmp_path / "gramtable", ignore=ignored)
    for blocked in (package / "decoding/__pycache__", home := tmp_path / "home"):
        blocked.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert share_loaded_from_the_cache(package, environment | {"HOME": str(home), "PYTHONPATH": paths}) == 0
