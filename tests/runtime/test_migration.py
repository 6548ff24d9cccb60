"""A table with passages, as release a598f30 wrote it. Its files must never be changed to make these pass."""

import json
import random
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import gramtable
from gramtable.phrases import reader
from gramtable.retrieval import migration
from gramtable.storage.generation import read_manifest
from tests.support.files import contents, damage_at_random, flip_bit
from tests.support.processors import own_processor

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version-1-passages"
FIELDS = ("source", "document", "text", "tokens", "title")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE / "table", tmp_path / "table")


def answers(folder):
    with gramtable.open(folder, dram=0) as table:
        queries = ("alarm", "the", "renew card", "QX310", "タワー", "header")
        return [table.search(text, 99, under) for text in queries for under in (None, "quarry/")]


@pytest.mark.parametrize("at_once", [7, 8192])
def test_it_opens_whole_and_unchanged_and_has_the_present_search(old, monkeypatch, at_once):
    monkeypatch.setattr(migration, "_PASSAGES_AT_ONCE", at_once)
    recorded = [json.loads(line) for line in (FIXTURE / "passages.jsonl").read_text(encoding="utf-8").splitlines()]
    recorded = [own | {"tokens": tuple(own["tokens"]), "title": own["title"].partition("<a")[0]} for own in recorded]
    with gramtable.open(old) as table:
        passages = table.reader.passages
        found = [asdict(passages.passage(record, 0)) for record in passages.records(np.arange(passages.count))]
        assert sorted([own[name] for name in FIELDS] for own in found) == sorted(
            [own[name] for name in FIELDS] for own in recorded
        )
        assert len({own["id"] for own in found}) == len(found)
        assert len(table.search("the", 999)) == sum(
            " the " in f" {' '.join(own['text'].lower().split())} " for own in found
        )
        assert [own.source for own in table.search("alarm", under="quarry/")] == ["quarry/README.md"]
        assert [table.search(text)[0].source for text in ("QX310", "moorings")] == [
            "quarry/README.md",
            "harbour/README.md",
        ]
        assert table.reader.generation.calibrations()
    assert contents(old) == contents(FIXTURE / "table")


def test_its_scorer_still_answers(old, tokenizer):
    tokens = tokenizer("Q: When was the lighthouse of Skerrow built?\nA:")["input_ids"]
    with gramtable.open(old) as table:
        processor = own_processor(table)
        for _ in tokenizer(" 1874\n")["input_ids"]:
            tokens.append(int(processor(tokens, np.zeros(600, np.float32)).argmax()))
    assert tokenizer.decode(tokens).endswith("A: 1874\n")


def test_upgrade_keeps_the_migration_and_all_else(cli, old, monkeypatch):
    monkeypatch.setattr(reader, "_QUICKLY_MIGRATED", 10)
    assert "gramtable upgrade" in cli("inspect", old).out
    with pytest.warns(UserWarning, match="gramtable upgrade"):
        expected, before = answers(old), contents(old / "generation-1")
    assert "now has format 2" in cli("upgrade", old).out
    monkeypatch.setattr(reader, "migrate", None)
    assert answers(old) == expected
    after = contents(old / read_manifest(old).generation)
    assert {name for name in before if after[name] != before[name]} == {
        "passages-00000.blocks",
        "postings-00000.blocks",
    }
    assert "is whole" in cli("verify", old).out
    assert "format 2" in cli("inspect", old).out
    assert "needs no upgrade" in cli("upgrade", old).out


def test_a_damaged_table_is_not_upgraded(cli, old):
    flip_bit(old / "generation-1/passages-00000.blocks", 99)
    before = contents(old)
    assert "is damaged" in cli("upgrade", old, status=1).err
    assert contents(old) == before


def test_damage_gives_the_right_answer_or_corrupt_table(cli, old):
    expected, choose, caught = answers(old), random.Random(0), 0
    for is_upgraded in (False, True):
        if is_upgraded:
            cli("upgrade", old)
        (old / ".gramtable-lock").unlink()
        for _ in range(40):
            with damage_at_random(old, choose) as case:
                try:
                    assert answers(old) == expected, case
                except gramtable.CorruptTable:
                    caught += 1
    assert caught > 20
