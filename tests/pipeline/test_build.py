import json
import random

import numpy as np
import pytest
import zstandard
from transformers import AutoTokenizer

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.calibration import fitting
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.source import find_source
from gramtable_pipeline.writing import publishing
from tests.support import tiny
from tests.support.files import contents, flip_bit, table_contents, write_jsonl
from tests.support.naive import NaiveTable, assert_same, passages_of


@pytest.mark.long
def test_real_text_equals_a_naive_count_and_partitions_change_no_byte(build, texts, tokenizer, tmp_path):
    texts = [*texts[:120], texts[0], "the message\ufffc body " * 3, "<|end|> the <|end|> the <|start|>"]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    one, seven = (build(corpus, tmp_path / f"table [{n}]", f"partitions={n}") for n in (1, 7))
    with gramtable.open(seven) as table:
        assert_same(table, NaiveTable(passages_of(tokenizer, texts)))
        assert table.find([tokenizer.eos_token_id]) is None
    assert table_contents(one) == table_contents(seven)
    assert read_manifest(one).counts["select"]["duplicates"] == 1


@pytest.mark.parametrize("partitions", [1, 7])
@pytest.mark.slowest
def test_a_large_vocabulary_and_a_token_that_is_half_the_corpus(build, tmp_path, partitions):
    name, choose = "FacebookAI/xlm-roberta-base", random.Random(partitions)
    tokenizer = AutoTokenizer.from_pretrained(name)
    words = [piece[1:] for piece in tokenizer.convert_ids_to_tokens(range(200_000, 200_200)) if piece[0] == "▁"][:40]
    texts = [" ".join(choose.choice(["the", choose.choice(words)]) for _ in range(600)) for _ in range(12)]
    naive = NaiveTable(passages_of(tokenizer, texts))
    assert naive.counts[naive.phrases[0]] > 0.45 * 600 * 12
    assert any(len(phrase) == 5 and max(phrase) > 65_535 for phrase in naive.phrases)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    with gramtable.open(build(corpus, tmp_path / "table", f"model={name}", f"partitions={partitions}")) as table:
        assert_same(table, naive)


@pytest.mark.long
def test_several_sources_and_other_settings(build, texts, tokenizer, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    abstracts = [" ".join(filter(str.isalnum, text.split())) for text in texts[:30]]
    lines = "".join(json.dumps({"abstract": text}) + "\n" for text in abstracts)
    (folder / "papers.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
    (folder / "note.txt").write_text(texts[30])
    other = write_jsonl(tmp_path / "other.jsonl", texts[30:60])
    settings = (
        "mine.max_order=3",
        "mine.min_count=1",
        "rank.max_entries=3000",
        "embed.max_vectors=5000",
        "embed.dtype=int8",
    )
    with gramtable.open(build([folder, other], tmp_path / "table", *settings)) as table:
        assert_same(table, NaiveTable(passages_of(tokenizer, abstracts + texts[30:60]), 3, 1, 3000))
        assert table.has_vector(np.arange(3000)).all()
        np.testing.assert_allclose(np.linalg.norm(table.vectors(np.arange(2900, 3000)), axis=1), 1, atol=0.02)


@pytest.mark.long
def test_truncation_and_padding_in_a_tokenizer_file_are_ignored(build, texts, tmp_path):
    tokenizer = tiny.tokenizer(texts)
    naive = NaiveTable(passages_of(tokenizer, texts[:20]))
    tokenizer.backend_tokenizer.enable_truncation(8)
    tokenizer.backend_tokenizer.enable_padding(length=8)
    corpus, folder = write_jsonl(tmp_path / "corpus.jsonl", texts[:20]), tiny.save(tmp_path / "model", tokenizer)
    with gramtable.open(build(corpus, tmp_path / "table", f"model={folder}")) as table:
        assert_same(table, naive)


@pytest.mark.long
def test_a_near_copy_of_the_corpus_is_not_calibrated_on(build, texts, tmp_path):
    original = max(texts, key=len)
    copies = [f"{number}. {original}" for number in range(40)]
    out = build(write_jsonl(tmp_path / "corpus.jsonl", copies + texts[:40]), tmp_path / "table", "ingest.held_out=20")
    counts = read_manifest(out).counts["select"]
    assert counts["held_out_but_repeating_the_corpus"] > 3
    assert counts["held_out"] + counts["held_out_but_repeating_the_corpus"] == 20
    with gramtable.open(out) as table:
        assert len(table.reader.held_out()) == counts["held_out"] > 3


@pytest.mark.long
def test_rebuilding(build, texts, tokenizer, tmp_path, capsys, monkeypatch):
    corpus, out = write_jsonl(tmp_path / "corpus.jsonl", texts[:10]), tmp_path / "table"
    first = contents(build(corpus, out))
    capsys.readouterr()
    assert contents(build(corpus, out)) == first
    assert capsys.readouterr().err.count("reused") == 6

    write_jsonl(corpus, texts[10:20])
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "encode_manifest", lambda manifest: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            build(corpus, out)
    (out / "notes.txt").write_text("mine")
    with gramtable.open(out, dram=0) as old:
        build(corpus, out)
        assert_same(old, NaiveTable(passages_of(tokenizer, texts[:10])))
    assert sorted(path.name for path in out.glob("[!.]*")) == ["generation-2", "manifest.json", "notes.txt"]

    flip_bit(out / "generation-2/continuations-00000.blocks", 9)
    with gramtable.open(build(corpus, out)) as mended:
        assert_same(mended, NaiveTable(passages_of(tokenizer, texts[10:20])))


@pytest.mark.long
def test_a_table_is_replaced_only_once_its_successor_is_calibrated(build, corpus, table_copy, monkeypatch, capsys):
    before = read_manifest(table_copy)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "calibrate", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            build(corpus, table_copy, "ingest.held_out=8", "mine.max_order=2")
    for is_new in (False, True):
        with gramtable.open(table_copy) as table:
            assert (table.reader.manifest != before) == is_new
            assert len(table.reader.generation.calibrations()) == 1
        capsys.readouterr()
        build(corpus, table_copy, "ingest.held_out=8", "mine.max_order=2")
        assert "write       reused" in capsys.readouterr().err
    assert sorted(path.name for path in table_copy.iterdir()) == [".gramtable-lock", "generation-2", "manifest.json"]


def test_malformed_records_are_listed_and_counted(build, texts, tmp_path, capsys):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [*texts[:40], ""])
    corpus.write_text(corpus.read_text() + '{"text": "cut\n')
    counts = read_manifest(build(corpus, tmp_path / "table", "mine.max_order=1")).counts["ingest"]
    assert (counts["documents"], counts["empty"], counts["malformed"]) == (40, 1, 1)
    (listing,) = tmp_path.glob("table.work/malformed-*/*.json")
    assert json.loads(listing.read_text()).items() >= {"file": str(corpus), "position": "line 42"}.items()
    assert "corpus.jsonl, line 42" in capsys.readouterr().err
    with pytest.raises(gramtable.Error, match=r"corpus\.jsonl, line 42.*1 of 42 records"):
        build(corpus, tmp_path / "table", "ingest.max_malformed=0")


def test_a_file_that_a_paper_pulls_in_is_part_of_its_source(tmp_path):
    (tmp_path / "main.tex").write_text(r"\documentclass{article}\begin{document}\input{body}\end{document}")
    for name in ("body.tex", "other.tex"):
        (tmp_path / name).write_text("Tides rise.")
    files = find_source(str(tmp_path / "main.tex"), IngestConfig()).files()
    assert [file.name for file in files] == ["body.tex", "main.tex"]


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_a_table_is_left_alone(build, corpus, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(gramtable.Error, match="is not a table"):
            build(corpus, out)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_second_build_on_one_folder_is_refused(build, corpus, tmp_path):
    with publishing.claim(tmp_path / "table", "phrases"), pytest.raises(gramtable.Error, match="Another build"):
        build(corpus, tmp_path / "table")


@pytest.mark.parametrize(
    ("content", "setting", "message"),
    [
        ("", "mine.min_count=2", "is empty"),
        ('{"text": " "}', "mine.min_count=2", "is empty"),
        ('{"text": "a"}', "mine.min_count=2", "lower mine.min_count"),
        ('{"text": "a"}', "ingest.held_out=1", "leaves none"),
        ('{"text": "a"}\n{"text": ', "mine.min_count=2", "corpus.jsonl, line 2"),
        (None, "mine.min_count=2", "corpus.jsonl' does not exist"),
        ('{"text": "a"}', "model=/no/such/model", "Can't load the tokenizer of the model '/no/such/model'"),
    ],
)
def test_a_build_that_cannot_work_says_why_and_leaves_no_table(build, tmp_path, content, setting, message):
    if content is not None:
        (tmp_path / "corpus.jsonl").write_text(content)
    with pytest.raises(gramtable.Error, match=message):
        build(tmp_path / "corpus.jsonl", tmp_path / "table", setting)
    assert not (tmp_path / "table").exists()


def test_an_unknown_encoder_is_refused_before_any_stage(build, corpus, tmp_path):
    with pytest.raises(gramtable.Error, match="Can't load the encoder '/no/such/encoder'"):
        build(corpus, tmp_path / "table", "embed.max_vectors=1", "embed.encoder=/no/such/encoder")
    assert not list(tmp_path.iterdir())
