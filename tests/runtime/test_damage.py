import json
import random
from dataclasses import replace

import numpy as np
import pytest

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable.storage.vector_index import index_shards
from gramtable_schemas import manifest as manifest_codec
from tests.support.files import cut, flip_bit


def read_everything(folder):
    with gramtable.open(folder) as table:
        reader, ids = table.reader, np.arange(len(table))
        reader.continuations(ids), reader.vectors(ids), reader.held_out(), reader.tokenizer_json()
        reader.generation.calibrations(), list(index_shards(reader.generation))
        for number in ids[::256]:
            table.phrase(number)


@pytest.mark.parametrize("damage", [flip_bit, cut])
def test_damage_to_any_file_is_caught_by_reading_and_by_verify(table_copy, damage, cli):
    choose = random.Random(0)
    files = [table_copy / "manifest.json", *sorted(table_copy.glob("generation-*/*"))]
    assert len(files) > 12
    for path in files:
        whole = path.read_bytes()
        for offset in (0, choose.randrange(len(whole) - 2), len(whole) - 2):
            damage(path, offset)
            with pytest.raises(gramtable.CorruptTable, match=path.name):
                read_everything(table_copy)
            assert path.name in cli("verify", table_copy, status=1).err
            path.write_bytes(whole)
    assert "is whole" in cli("verify", table_copy).out


@pytest.mark.parametrize("pattern", ["manifest.json", "*/index-00001.lmdb", "*/vectors-00000.blocks"])
def test_a_missing_file_is_named(table_copy, pattern):
    (path,) = table_copy.glob(pattern)
    path.unlink()
    with pytest.raises(gramtable.CorruptTable, match=path.name):
        gramtable.open(table_copy)


def test_a_newer_format_asks_for_an_upgrade(table_copy):
    manifest, path = read_manifest(table_copy), table_copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    with pytest.raises(gramtable.Error, match=r"format version 3.*Upgrade"):
        gramtable.open(table_copy)
    path.write_bytes(manifest_codec.encode_manifest(replace(manifest, format_version=3)))
    with pytest.raises(gramtable.Error, match=r"format version 3.*Upgrade") as raised:
        gramtable.open(table_copy)
    assert not isinstance(raised.value, gramtable.CorruptTable)


def test_a_manifest_cannot_point_outside_its_folder(table_copy):
    manifest = read_manifest(table_copy)
    astray = replace(manifest.files["tokenizer"], name="../manifest.json")
    for forged in (replace(manifest, generation=".."), replace(manifest, files={"tokenizer": astray})):
        (table_copy / "manifest.json").write_bytes(manifest_codec.encode_manifest(forged))
        with pytest.raises(gramtable.CorruptTable, match="outside its folder"):
            gramtable.open(table_copy)


def test_other_paths_are_not_tables(tmp_path):
    for path, problem in ((tmp_path, "no manifest.json"), (tmp_path / "absent", "no such folder")):
        with pytest.raises(gramtable.Error, match=problem):
            gramtable.open(path)
