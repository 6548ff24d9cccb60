"""A table that an earlier release wrote. Its files and answers must never be changed to make these tests pass."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import gramtable
from tests.support.files import damage_at_random
from tests.support.processors import own_processor

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "version-1"


def answers(folder, **budgets):
    """Something from every file."""
    with gramtable.open(folder, **budgets) as table:
        reader, ids = table.reader, np.arange(len(table))
        passages, following = reader.held_out(), reader.continuations(ids)
        return {
            "phrases": [[*p.tokens, p.text, p.count, p.kind] for p in map(table.phrase, ids[::97])],
            "matches": table.match(np.concatenate(passages)).tolist(),
            "continuations": [int(np.arange(len(values)) @ values) for values in following],
            "vectors": float(ids @ table.vectors(ids).astype(float).round(2).sum(1).round()),
            "tokenizer": len(reader.tokenizer_json()),
            "calibrations": [sorted(found.arrays) for found in reader.generation.calibrations()],
        }


@pytest.fixture(scope="module")
def recorded():
    return json.loads((FIXTURES / "version-1.json").read_text())


@pytest.mark.filterwarnings("error")
def test_a_version_1_table_opens_whole(cli, recorded):
    assert "is whole" in cli("verify", VERSION_1).out
    assert all(part in cli("inspect", VERSION_1).out for part in ("format 1,", "calibrated"))
    assert answers(VERSION_1) == recorded["answers"]
    with gramtable.open(VERSION_1) as table:
        logits = own_processor(table)(recorded["prompt"], np.zeros(len(recorded["logits"]), np.float32))
    np.testing.assert_allclose(logits, recorded["logits"], atol=2e-3)


def test_a_thousand_kinds_of_damage_give_the_right_answer_or_corrupt_table(recorded, tmp_path):
    folder, choose, caught = shutil.copytree(VERSION_1, tmp_path / "table"), random.Random(0), 0
    for _ in range(1000):
        with damage_at_random(folder, choose) as case:
            # A calibration is a side file, whose absence `attach` warns of.
            expected = recorded["answers"] | ({} if any(folder.glob("*/*.calibration")) else {"calibrations": []})
            try:
                assert answers(folder, dram=choose.choice([0, 40_000, "8MiB"])) == expected, case
            except gramtable.CorruptTable:
                caught += 1
    assert caught > 900
