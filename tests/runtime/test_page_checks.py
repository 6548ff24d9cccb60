"""A large index is checked a page at a time. Here a small one is made to be."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import gramtable
from gramtable.decoding.step import CalibratedTable
from gramtable.phrases import index, page_checks
from gramtable.storage.generation import Generation, read_manifest
from gramtable_pipeline.writing.shards import write_index
from gramtable_schemas.arrays import Ragged
from gramtable_schemas.manifest import encode_manifest
from gramtable_schemas.page_maps import page_sums
from tests.support.digests import index_entries
from tests.support.files import flip_bit


@pytest.fixture
def folder(table_folder, tmp_path, monkeypatch):
    """The stored table, with its index written again in pieces."""
    monkeypatch.setattr(page_checks, "_MOST_CHECKED_WHOLE", 0)
    monkeypatch.setattr(index, "_MOST_HOT_KEYS", 0)
    manifest, shards = read_manifest(folder := shutil.copytree(table_folder, tmp_path / "table")), []
    for number, shard in enumerate(manifest.index.shards):
        entries = index_entries(folder / manifest.generation / shard.name)
        pieces = (zip(*entries[first : first + 1500], strict=True) for first in range(0, len(entries), 1500))
        pieces = [(Ragged.of_bytes(keys), np.frombuffer(b"".join(ids), "<u4")) for keys, ids in pieces]
        shards.append(write_index(folder / manifest.generation, number, pieces))
        assert index_entries(folder / manifest.generation / shard.name) == entries
    manifest = replace(manifest, index=replace(manifest.index, shards=tuple(shards)))
    (folder / "manifest.json").write_bytes(encode_manifest(manifest))
    return folder


def by_lmdb(table, phrases):
    tokens = np.array([token for phrase in phrases for token in (*phrase, -1)])
    return table.match(tokens)[np.flatnonzero(tokens < 0) - 1].tolist()


def by_kernel(table, phrases):
    reader = table.reader
    ids = CalibratedTable(reader, {}, reader.tokenizer.vocab_size).begin(phrases, prefetch=False).ids_by_length
    return [ids[row, len(phrase) - 1] for row, phrase in enumerate(phrases)]


@pytest.mark.parametrize("dram", [0, "64MiB"])
@pytest.mark.parametrize("look_up", [by_lmdb, by_kernel])
def test_every_phrase_is_found_and_no_shard_is_read_whole(folder, naive, monkeypatch, dram, look_up):
    monkeypatch.setattr(Generation, "check", None)
    with gramtable.open(folder, dram=dram) as table:
        pending = table.reader.index.layout[5]
        unchecked = np.count_nonzero(pending)
        assert look_up(table, naive.phrases[:1]) == [0]
        assert 0 < unchecked - np.count_nonzero(pending) < 10 < unchecked
        assert look_up(table, naive.phrases) == list(range(len(naive.phrases)))


@pytest.mark.parametrize("dram", [0, "64MiB"])
@pytest.mark.parametrize("look_up", [by_lmdb, by_kernel])
def test_damage_is_refused_or_is_in_a_page_that_no_lookup_needs(folder, naive, dram, look_up):
    choose, shard, refused = random.Random(0), read_manifest(folder).index.shards[1], 0
    whole, size = (path := folder / "generation-1" / shard.name).read_bytes(), shard.size - shard.map_bytes
    phrases = naive.phrases[::7]
    for start in range(0, shard.size, size // shard.pages):
        flip_bit(path, choose.randrange(start, min(start + size // shard.pages, shard.size)))
        try:
            with gramtable.open(folder, dram=dram) as table:
                assert look_up(table, phrases) == list(range(0, len(naive.phrases), 7))
        except gramtable.CorruptTable as error:
            refused += "checksum" in str(error)
        path.write_bytes(whole)
    assert refused > 0.75 * shard.pages


@pytest.mark.parametrize("field", ["pages", "map_bytes"])
@pytest.mark.parametrize("value", [-1, 1, 3, 1 << 40])
def test_a_manifest_that_misplaces_the_map(folder, field, value):
    manifest = read_manifest(folder)
    shards = replace(manifest.index.shards[0], **{field: value}), *manifest.index.shards[1:]
    forged = replace(manifest, index=replace(manifest.index, shards=shards))
    (folder / "manifest.json").write_bytes(encode_manifest(forged))
    with pytest.raises(gramtable.CorruptTable, match="page map"):
        gramtable.open(folder)


def test_a_pages_sum_is_the_documented_one():
    page, total = random.Random(0).randbytes(4096), 0
    for place in range(1024):
        spread = (place + 1) * 0x9E3779B97F4A7C15 % 2**64
        factor = (spread ^ spread >> 30) * 0xBF58476D1CE4E5B9 % 2**64 | 1
        total += int.from_bytes(page[4 * place : 4 * place + 4], "little") * factor
    assert int(page_sums(np.frombuffer(page, np.uint8))) == total % 2**64
