"""Building again after a change, clearing up, and estimating."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.builds import estimate, sampling
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.source import find_source
from gramtable_pipeline.stages import sinks, write
from gramtable_pipeline.writing import shards
from gramtable_pipeline.writing.work import Output, Work
from tests.support.files import table_contents, write_jsonl

SETTINGS = ("embed.max_vectors=400", "mine.max_order=2")


def reused(capsys):
    return [line.split()[0] for line in capsys.readouterr().err.splitlines() if line.split()[1:2] == ["reused"]]


@pytest.mark.long
def test_a_new_source_costs_only_its_own_work_and_gives_the_table_from_scratch(
    build, cli, texts, tmp_path, capsys, monkeypatch
):
    old, new = write_jsonl(tmp_path / "old.jsonl", texts[:30]), write_jsonl(tmp_path / "new.jsonl", texts[30:50])
    out, work = build(old, tmp_path / "table", *SETTINGS), tmp_path / "table.work"
    before, first_work = table_contents(out), {path.name for path in work.iterdir()}
    capsys.readouterr()
    grown = table_contents(build([old, new], out, *SETTINGS))
    assert reused(capsys) == ["ingest", "tokenize"]

    # From scratch, with each shard written by two tasks at once.
    once = write.write_generation
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(write, "write_generation", lambda *call: [*pool.map(lambda _: once(*call), range(2))].pop())
        assert grown == table_contents(build([new, old], tmp_path / "scratch", *SETTINGS))

    gone = first_work - {path.name for path in work.iterdir()}
    assert sorted(name.split("-")[0] for name in gone) == ["embed", "mine", "rank", "select"]
    assert table_contents(build(old, out, *SETTINGS)) == before
    for source in (new, old):  # builds that publish nothing
        build(source, out, *SETTINGS, last_stage="ingest")
    (stale,) = json.loads(cli("clean", out, "--dry-run", "--json").out)["removed"]
    assert (work / stale).exists()
    capsys.readouterr()
    (work / "notes.txt").write_text("mine")
    assert "Freed" in cli("clean", out).out
    assert len(list(work.glob("ingest-*"))) == 1
    build(old, out, *SETTINGS)
    assert reused(capsys) == ["ingest", "tokenize", "select", "mine", "rank", "embed", "write"]
    assert "no record" in cli("clean", tmp_path / "moved", "--work", work, status=1).err
    cli("clean", out, "--all")
    assert not [path for path in work.iterdir() if path.is_dir()]
    assert (work / "notes.txt").exists()


def test_a_file_that_grows_during_the_build_is_refused(build, texts, tmp_path, monkeypatch):
    corpus, checksums = write_jsonl(tmp_path / "corpus.jsonl", texts[:5]), Work.content_checksums
    monkeypatch.setattr(Work, "content_checksums", lambda *call: write_jsonl(corpus, texts[:9]) and checksums(*call))
    with pytest.raises(gramtable.Error, match="changed during the build"):
        build(corpus, tmp_path / "table", last_stage="ingest")
    assert not list(tmp_path.glob("table.work/ingest-*/_stage.json"))


@pytest.mark.long
def test_known_phrases_are_not_embedded_again(build, texts, tmp_path):
    """The stored rows are forged, so that those which are reused show."""
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts[:30])
    out = build(corpus, tmp_path / "table", *SETTINGS, last_stage="embed")
    (folder,) = tmp_path.glob("table.work/embed-*")
    done = json.loads((folder / "_stage.json").read_text())
    for path in folder.glob("*.parquet"):
        rows = pq.read_table(path)
        pq.write_table(rows.set_column(3, "row", [[bytes(48)] * len(rows)]) if len(rows) else rows, path)
    Work(folder.parent, out).finish(
        Output(folder, folder.name.removeprefix("embed-"), done["counts"]), done["cache_key"]
    )
    with gramtable.open(build(corpus, out, *SETTINGS, "embed.max_vectors=500")) as table:
        assert np.count_nonzero(table.vectors(np.arange(len(table))).any(axis=1)) == 100


def test_tables_that_share_a_work_folder_take_turns_and_keep_their_own(build, cli, corpus, tmp_path):
    works = {name: Work(tmp_path / "work", tmp_path / name) for name in ("ours", "theirs", "deleted")}
    for number, (name, work) in enumerate(works.items()):
        (tmp_path / name).mkdir()
        work.use("mine", str(number) * 16).mkdir()
        work.published()
    shutil.rmtree(tmp_path / "deleted")
    with works["theirs"].claim():
        assert "Another build" in cli("clean", tmp_path / "ours", "--work", tmp_path / "work", status=1).err
        with pytest.raises(gramtable.Error, match="Another build is using"):
            build(corpus, tmp_path / "ours", f"work={tmp_path / 'work'}")
    cli("clean", tmp_path / "ours", "--work", tmp_path / "work", "--all")
    assert [path.name for path in tmp_path.glob("work/mine-*")] == ["mine-" + "1" * 16]
    assert "no work folder" in cli("clean", tmp_path / "ours", status=1).err


def test_a_dry_run_comes_near_the_build_and_writes_nothing(
    cli, corpus, table_folder, model_folder, encoder_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(estimate, "_SAMPLE_CHARACTERS", corpus.stat().st_size // 2)
    settings = (f"model={model_folder}", f"embed.encoder={encoder_folder}", "embed.max_vectors=1500")
    command = ("build", "--input", corpus, "--out", tmp_path / "table", "--dry-run", *(f"--set={s}" for s in settings))
    figures, manifest = json.loads(cli(*command, "--json").out), read_manifest(table_folder)
    assert figures["documents"] == pytest.approx(manifest.counts["ingest"]["documents"], rel=0.2)
    assert 0.7 < figures["entries"] / manifest.entries < 1.5
    assert figures["vectors"] == 1500
    assert "local cores" in cli(*command).out
    assert not list(tmp_path.iterdir())


def test_a_large_compressed_file_is_sized_from_its_start(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    texts = [" ".join(map(str, random.integers(10**6, size=100))) for _ in range(4000)]
    (path := tmp_path / "large.jsonl.gz").write_bytes(
        gzip.compress(write_jsonl(tmp_path / "plain", texts).read_bytes())
    )
    monkeypatch.setattr(sampling, "PART_BYTES", 1 << 20)
    monkeypatch.setattr(sampling, "_LARGE_BYTES", 1 << 20)
    sample = sampling.sample_of(find_source(str(path), IngestConfig()), IngestConfig(), 100_000)
    assert set(sample.texts) < set(texts[:2000])
    assert sample.scale * len(sample.texts) == pytest.approx(4000, rel=0.15)


@pytest.mark.long
def test_no_corpus_is_broadcast_and_shards_of_several_pieces_hold_the_same(build, texts, tmp_path, monkeypatch):
    corpus, plans, write_rows = write_jsonl(tmp_path / "corpus.jsonl", texts), {}, sinks.write_rows

    def watched(frame, schema, folder, tally):
        plans[folder.name.partition("-")[0]] = frame._jdf.queryExecution().sparkPlan().toString()
        return write_rows(frame, schema, folder, tally)

    whole = build(corpus, tmp_path / "whole", *SETTINGS, work := f"work={tmp_path / 'work'}")
    monkeypatch.setattr(sinks, "write_rows", watched)
    monkeypatch.setattr(shards, "_AIMED_SHARDS", 1)
    pieced = build(corpus, tmp_path / "pieced", *SETTINGS, work, "recall.enabled=true", "embed.max_vectors=450")
    for stage in ("passages", "embed"):
        assert "SortMergeJoin" in plans[stage]
        assert "BroadcastHashJoin" not in plans[stage]
    assert len(read_manifest(pieced).index.shards) == 1 < len(read_manifest(whole).index.shards)
    with gramtable.open(whole) as first, gramtable.open(pieced) as second:
        assert len(first) == len(second)
        for number in range(0, len(first), 11):
            assert (phrase := first.phrase(number)) == second.phrase(number)
            assert second.find(phrase.tokens) == number
            np.testing.assert_array_equal(first.continuations(number), second.continuations(number))


@pytest.mark.long
def test_a_rebuild_fits_the_other_models_again_or_keeps_their_calibrations(
    build, cli, texts, model, tokenizer, tmp_path
):
    def rebuilt(count, *settings):
        build(write_jsonl(tmp_path / "a.jsonl", texts[:count]), tmp_path / "table", *settings)
        with gramtable.open(tmp_path / "table") as table:
            found = table.reader.generation.calibrations()
        return {Path(own.model).name: bool(own.figures.get("inherited")) for own in found}

    assert rebuilt(120, "ingest.held_out=12") == {"llama": False}
    for name in ("other", "gone"):
        model.lm_head.weight.data.mul_(2)
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
        cli("calibrate", tmp_path / "table", "--model", tmp_path / name)
    shutil.rmtree(tmp_path / "gone")
    assert rebuilt(150, "ingest.held_out=12") == {"llama": False, "other": False, "gone": True}
    assert rebuilt(150) == {"llama": True, "other": True, "gone": True}
    assert "fitted to an earlier build" in cli("inspect", tmp_path / "table").out
