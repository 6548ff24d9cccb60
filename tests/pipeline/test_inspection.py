import json
from dataclasses import replace
from functools import partial

import datasets
import faiss
import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

import gramtable
from gramtable.output.wording import columns
from gramtable.phrases.neighbors import nearest_phrases
from gramtable.storage import vector_index
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.inspection import export
from gramtable_pipeline.stages import neighbors
from gramtable_pipeline.tokens.spelling import token_text
from gramtable_schemas.manifest import MANIFEST_NAME, encode_manifest
from gramtable_schemas.rows import encode_vectors, vector_format
from tests.support import stored, tiny
from tests.support.files import flip_bit


def test_lookup_marks_matches_and_gives_rank_count_and_next_tokens(cli, table_folder, naive, tokenizer):
    text = "☃ of the message\x1b[2J"
    phrase, marked = tuple(tokenizer(" of the message")["input_ids"]), cli("lookup", table_folder, text).out
    found = json.loads(cli("lookup", table_folder, " of the message", "--json").out)[-1]["phrase"]
    assert (found["id"], found["rank"], found["count"]) == (
        naive.ids[phrase],
        naive.ids[phrase] + 1,
        naive.counts[phrase],
    )
    assert sum(count for _, count in found["next"]) <= found["count"]
    assert marked.startswith("☃ [of the message]\\x1b")
    assert "\x1b" not in marked
    assert cli("lookup", table_folder, "", "--json").out == "[]\n"


def test_lookup_spells_the_bytes_of_a_split_character_and_keeps_its_columns(cli, table_folder, tokenizer):
    found = json.loads(cli("lookup", table_folder, "中", "--json").out)
    assert [entry["token"] for entry in found] == ["<0xE4>", "<0xB8>", "<0xAD>"]
    assert [entry["token_id"] for entry in found] == tokenizer("中")["input_ids"]
    assert columns([("中文", "a"), ("e\u0301", "b")]) == "中文  a\ne\u0301     b"


def test_lookup_gives_the_tier_that_serves_a_phrase(cli, table_folder, texts):
    found = json.loads(cli("lookup", table_folder, texts[0][:200], "--dram", "200KB", "--json").out)
    tiers = {entry["phrase"]["id"]: entry["phrase"]["tier"] for entry in found if entry["phrase"]}
    assert set(tiers.values()) == {"dram", "ssd"}
    for phrase_id, tier in tiers.items():
        with gramtable.open(table_folder, dram="200KB") as table:
            table.continuations(phrase_id)
            assert table.stats()["hits"][tier] == 1
    found = json.loads(cli("lookup", table_folder, texts[0][:200], "--gpu", "1GB", "--json").out)
    with gramtable.open(table_folder) as table:
        on_gpu = {entry["phrase"]["id"] for entry in found if entry["phrase"] and entry["phrase"]["tier"] == "gpu"}
        assert on_gpu == {phrase_id for phrase_id in tiers if table.has_vector([phrase_id])[0]} != set()


def test_explain_lists_the_tokens_that_the_bare_model_would_not_have_chosen(cli, table_folder, table, model, tokenizer):
    arguments = ("generate", table_folder, "Return the", "--max-new-tokens", 8, "--explain")
    changes, prompt = json.loads(cli(*arguments, "--json").out)["changes"], tokenizer("Return the")["input_ids"]
    with gramtable.attach(model, table):
        tokens = model.generate(torch.tensor([prompt]), max_new_tokens=8)[0]
    bare = [model(tokens[None, :stop]).logits[0, -1].argmax() for stop in range(len(prompt), len(tokens))]
    spell = partial(token_text, tokenizer.backend_tokenizer)
    expected = [(place, spell(int(own))) for place, own in enumerate(bare) if own != tokens[len(prompt) + place]]
    assert [(change["position"], change["instead_of"]) for change in changes] == expected != []
    assert any(change["phrases"] for change in changes)
    for change, phrase in ((each, own) for each in changes for own in each["phrases"]):
        own, stop = table.phrase(phrase["id"]).tokens, len(prompt) + change["position"]
        assert tuple(tokens[stop - len(own) : stop].tolist()) == own
        assert dict(zip(*table.continuations(phrase["id"]), strict=True))[int(tokens[stop])] == phrase["times"]
    assert f"changed {len(changes)} of 8 tokens" in cli(*arguments).out


def test_neighbors_are_exact_with_an_index_or_without(cli, table_copy, table, encoder_folder):
    query = SentenceTransformer(str(encoder_folder)).encode("the message", normalize_embeddings=True)
    expected = np.sort(table.vectors(np.arange(len(table))) @ query)[::-1][:10]
    found = json.loads(cli("neighbors", table_copy, " the message", "--json").out)
    assert [entry["score"] for entry in found] == pytest.approx(expected, abs=1e-5)
    assert all(entry["text"] == table.phrase(entry["id"]).text for entry in found)
    assert repr(found[0]["text"]) in cli("neighbors", table_copy, "the message").out
    assert len(json.loads(cli("neighbors", table_copy, "all", "-k", 10**6, "--json").out)) == 1500

    manifest = read_manifest(table_copy)
    flip_bit(table_copy / manifest.generation / manifest.neighbors[-1].name, 30)
    for arguments in (("neighbors", table_copy, "the message"), ("verify", table_copy)):
        assert "is damaged" in cli(*arguments, status=1).err
    (table_copy / MANIFEST_NAME).write_bytes(encode_manifest(replace(manifest, neighbors=())))
    assert json.loads(cli("neighbors", table_copy, " the message", "--json").out) == found


def test_neighbors_refuses_another_encoder_and_finds_one_that_moved(cli, table_copy, tokenizer, tmp_path):
    for width in (24, 16):
        other = tiny.save(tmp_path / str(width), tiny.encoder(width, seed=2), tokenizer)
        assert "this one gives others" in cli("neighbors", table_copy, "header", "--encoder", other, status=1).err
    expected, manifest = cli("neighbors", table_copy, "header").out, read_manifest(table_copy)
    (table_copy / MANIFEST_NAME).write_bytes(encode_manifest(replace(manifest, encoder=str(tmp_path / "gone"))))
    assert "--encoder" in cli("neighbors", table_copy, "header", status=1).err
    assert cli("neighbors", table_copy, "header", "--encoder", manifest.encoder).out == expected


@pytest.mark.long
def test_a_compressed_index_finds_nearly_all_true_neighbors(build, corpus, table_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbors, "_MOST_EXACT", 100)
    out = build(corpus, tmp_path / "table", *stored.PHRASE_SETTINGS, last_stage="write")
    sizes = [[file.size for file in read_manifest(folder).neighbors] for folder in (out, table_folder)]
    assert len(sizes[0]) > 1
    assert sum(sizes[0]) < sum(sizes[1]) / 2
    with gramtable.open(out) as table:
        vectors = table.vectors(np.flatnonzero(table.has_vector(np.arange(len(table)))))
        found = nearest_phrases(table.reader, vectors[::30], 10)
    tenth = np.sort(vectors[::30] @ vectors.T)[:, -10]
    assert np.mean([scores >= least - 1e-6 for (_, scores), least in zip(found, tenth, strict=True)]) >= 0.9


def test_neighbors_of_a_table_of_states_are_chunks(cli, state_tables):
    with gramtable.StateMemory(state_tables["mamba"]) as memory:
        expected = [chunk.text for chunk in memory.search("header", k=2)]
    assert [
        entry["text"] for entry in json.loads(cli("neighbors", state_tables["mamba"], "header", "-k2", "--json").out)
    ] == expected
    assert len(cli("neighbors", state_tables["mamba"], "header", "-k2").out.splitlines()) == 3


@pytest.mark.parametrize("name", ["folder", "one.parquet"])
def test_datasets_loads_an_export(cli, table_folder, table, tmp_path, monkeypatch, name):
    monkeypatch.setattr(export, "_FRAMES_PER_GROUP", 7)
    monkeypatch.setattr(export, "_GROUPS_PER_FILE", 3)
    out = tmp_path / name
    assert (json.loads(cli("export", table_folder, "--out", out, "--json").out)["files"] > 1) == out.is_dir()
    source = {"path": str(out)} if out.is_dir() else {"path": "parquet", "data_files": str(out)}
    rows = datasets.load_dataset(**source, split="train", cache_dir=tmp_path / "cache").to_list()
    ids = np.arange(len(table))
    assert [row["id"] for row in rows] == ids.tolist()
    for row in rows[::41]:
        assert table.phrase(row["id"]) == gramtable.Phrase(tuple(row["tokens"]), row["text"], row["count"], row["kind"])
    assert [row["vector"] for row in rows if row["vector"] is not None] == table.vectors(
        ids[table.has_vector(ids)]
    ).tolist()
    assert "won't be overwritten" in cli("export", table_folder, "--out", out, status=1).err


def test_a_wrong_kind_of_table_or_of_output_is_explained(cli, table_folder, state_tables, tmp_path):
    (tmp_path / "file").touch()
    for arguments, reason in (
        (("lookup", state_tables["mamba"], "text"), "this command is for tables of phrases"),
        (("export", table_folder, "--out", tmp_path / "phrases.csv"), "writes Parquet"),
        (("export", table_folder, "--out", tmp_path / "file/a/b"), "is not a folder"),
        (("report", table_folder, "--out", f"{tmp_path}/new/"), "is a folder"),
    ):
        assert reason in cli(*arguments, status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.long
def test_a_compressed_index_of_wide_vectors_finds_them(spark, monkeypatch):
    """FAISS's fast scan overflows at this width, which is Qwen3-Embedding-4B's."""
    monkeypatch.setattr(neighbors, "_MOST_EXACT", 100)
    vectors, row_format = (
        np.random.default_rng(0).normal(size=(64, 2560)).astype(np.float32),
        vector_format("float16", 2560),
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = spark.createDataFrame(enumerate(map(bytes, encode_vectors(vectors, row_format))), "slot long, row binary")
    index = faiss.deserialize_index(neighbors.index_for(rows, row_format, 101))
    index.add_with_ids(vectors, np.arange(64))
    assert [ids.tolist() for ids, _ in vector_index.search([index], vectors[:8], 1)] == np.arange(8)[:, None].tolist()
