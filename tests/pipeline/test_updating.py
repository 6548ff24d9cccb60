"""Early generations, updates that reuse what has not changed, and watching."""

import json
import random
import shutil
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

import gramtable
from gramtable.retrieval.inverting import Inverter, merge, renumber
from gramtable.retrieval.vectors import PassageVectors
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.builds import runner, watching
from gramtable_pipeline.config import load_config
from gramtable_pipeline.stages import passages, postings
from gramtable_pipeline.writing.inheriting import baseline_for
from gramtable_pipeline.writing.work import Output, Work
from gramtable_schemas.manifest import Manifest
from gramtable_schemas.passages import Origin, PassageRecord
from gramtable_schemas.postings import decode_buckets, encode_buckets
from gramtable_schemas.words import Analyzer
from tests.support.files import flip_bit, table_contents, write_jsonl

SEARCH = ("recall.enabled=true", "mine.max_order=2")


class Stopped(BaseException):
    pass


def write_pages(folder, texts):
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.md").write_text(text)
    return folder


def stopped_at(name, build, *arguments):
    """Builds until a stage has run, and stops before its result is kept."""

    def run(context, run=runner._reuse_or_run):
        if context.stage.name == name:
            context.activity.steps = context.stage.steps
            with context.build.on_spark(name):
                context.stage.run(context)
            raise Stopped
        return run(context)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "_reuse_or_run", run)
        with pytest.raises(Stopped):
            build(*arguments)


def sources_with(table, words):
    with gramtable.open(table) as opened:
        return [hit.source for hit in opened.search(words, k=9)]


def forge(table, stage, column, change):
    """Changes a column of a stage's rows in the work folder, so that those which are reused show."""
    (folder,) = table.parent.glob(f"{table.name}.work/{stage}-*")
    done = json.loads((folder / "_stage.json").read_text())
    for path in folder.glob("*.parquet"):
        rows = pq.read_table(path)
        forged = [[change(cell) for cell in rows[column].to_pylist()]]
        pq.write_table(rows.set_column(rows.column_names.index(column), rows.field(column), forged), path)
    Work(folder.parent, table).finish(Output(folder, "", done["counts"]), done["cache_key"])


def test_a_first_build_can_be_searched_before_its_slow_stages_and_then_resumes(build, cli, texts, tmp_path, no_scorer):
    pages, table = write_pages(tmp_path / "in", [*texts[:9], "The zorblat limit is 17."]), tmp_path / "table"
    stopped_at("embed", build, pages, table, *SEARCH, "embed.max_vectors=50")
    assert sources_with(table, "zorblat") == ["9.md"]
    assert "run it again" in cli("inspect", table).out
    assert "has not finished" in cli("calibrate", table, status=1).err
    assert "is whole" in cli("verify", table).out
    flip_bit(next(table.glob("generation-1/phrases-*")), 5)
    index = next(table.glob("generation-1/passages-*")).stat().st_ino

    manifest = read_manifest(build(pages, table, *SEARCH, "embed.max_vectors=50"))
    assert (manifest.generation, manifest.is_early, "vectors" in manifest.stores) == ("generation-2", False, True)
    assert next(table.glob("generation-2/passages-*")).stat().st_ino == index
    assert "is whole" in cli("verify", table).out


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_any_changes_with_stops_between_give_the_table_from_scratch(build, texts, tmp_path, no_scorer, seed):
    choose, unused = random.Random(seed), list(texts[20:])
    pages, table = write_pages(tmp_path / "in", texts[:20]), tmp_path / "table"
    write_jsonl(pages / "records.jsonl", [unused.pop(), unused.pop()])
    settings = (*SEARCH, "recall.vectors=true", *("mine.entities=fast", "partitions=3") * seed)

    def new_path():
        (folder := pages / choose.choice([".", "a", "a/b"])).mkdir(parents=True, exist_ok=True)
        return folder / f"{choose.randrange(1 << 30)}.md"

    changes = [
        lambda page: new_path().write_text(unused.pop()),
        lambda page: page.write_text(f"# Changed\n\n{unused.pop()}\n\n{page.read_text()}"),
        lambda page: page.rename(new_path()),
        lambda page: page.unlink(),
        lambda page: shutil.copy(page, new_path()),
        lambda page: write_jsonl(pages / "records.jsonl", [page.read_text(), unused.pop()]),
    ]
    build(pages, table, *settings)
    for stop in (*choose.sample(["passages", "dense", "publish", "mine", "write"], 2), None):
        for change in choose.sample(changes, 5):
            change(choose.choice(sorted(pages.rglob("*.md"))))
        if stop:
            stopped_at(stop, build, pages, table, *settings)
    assert table_contents(build(pages, table, *settings)) == table_contents(build(pages, tmp_path / "new", *settings))


@pytest.mark.long
def test_only_changed_files_are_read_and_only_new_texts_are_embedded(build, texts, tmp_path, no_scorer):
    pages, table = write_pages(tmp_path / "in", [f"# Page\n\n{text}" for text in texts[:6]]), tmp_path / "table"
    (pages / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{part}\end{document}")
    (pages / "part.tex").write_text("The quay is built of granite.")
    build(pages, table, *SEARCH, "recall.vectors=true")
    forge(table, "ingest", "id", lambda name: name and f"forged {name}")
    forge(table, "dense", "row", lambda row: bytes(len(row)))
    (pages / "0.md").write_text("The zorblat limit is 17.")
    (pages / "1.md").rename(pages / "moved.md")
    (pages / "part.tex").write_text("The quay is built of basalt.")

    stopped_at("select", build, pages, table, *SEARCH, "recall.vectors=true")
    assert (sources_with(table, "basalt"), sources_with(table, "granite")) == (["paper.tex"], [])
    with gramtable.open(table) as opened:
        reader = opened.reader.passages
        records, vectors = (read(np.arange(reader.count)) for read in (reader.records, PassageVectors(reader).rows))
    assert {own.origin.source for own in records if "forged" in own.origin.document} == {"2.md", "3.md", "4.md", "5.md"}
    assert {own.origin.source for own, row in zip(records, vectors, strict=True) if row.any()} == {"0.md", "paper.tex"}


@pytest.mark.parametrize("seed", range(20))
def test_stored_postings_that_are_renumbered_and_merged_with_the_new_are_those_from_scratch(seed):
    choose, spellings = random.Random(seed), [f" w{chr(97 + n // 26)}{chr(97 + n % 26)}".encode() for n in range(200)]
    inverter, buckets = Inverter(Analyzer(["en"]), spellings), choose.randint(1, 9)

    def passage(key):
        tokens = choose.choices(range(200), [1 / rank for rank in range(1, 201)], k=choose.choice([0, 3, 40]))
        return PassageRecord(np.array(tokens, int), np.zeros(1), Origin("a", "b", ""), key << 56)

    def run_of(records, numbers):
        return inverter.run_of([records[number] for number in numbers], np.array(numbers, np.int64))

    everyone = [(passage(key), choose.choice(["old", "new", *["both"] * (seed % 8)])) for key in range(1, 60)]
    old, new = ([pair for pair in everyone if pair[1] != other] for other in ("new", "old"))
    removed, added = ([n for n, (_, where) in enumerate(own) if where != "both"] for own in (old, new))
    old, new = ([record for record, _ in own] for own in (old, new))
    stored = encode_buckets(run_of(old, range(len(old))), buckets, len(old))[1].to_bytes()
    kept = renumber(decode_buckets(stored, len(old)), np.array(removed, int), np.array(added, int))
    assert merge([kept, run_of(new, added)]).to_bytes() == run_of(new, range(len(new))).to_bytes()


@pytest.mark.long
def test_only_new_documents_are_cut_and_indexed_unless_they_are_many(build, texts, tmp_path, no_scorer, monkeypatch):
    pages, table = write_pages(tmp_path / "in", [*texts[:6], "The zorblat limit is 17."]), tmp_path / "table"
    build(pages, table, *SEARCH)
    old, new = (Analyzer(["en"]).key(word).to_bytes(8, "little") for word in ("zorblat", "florp"))
    forge(table, "postings", "record", lambda record: record.replace(old, new))
    build(write_pages(tmp_path / "other", texts[9:12]), tmp_path / "sharing", *SEARCH, f"work={table}.work")
    (pages / "0.md").write_text("The glorp limit is 19.")
    build(pages, table, *SEARCH)
    assert [sources_with(table, word) for word in ("zorblat", "florp", "glorp")] == [[], ["6.md"], ["0.md"]]

    for stage in (passages, postings):
        monkeypatch.setattr(stage, "MOST_CHANGES", 1)
    write_pages(pages / "more", texts[6:9])
    assert table_contents(build(pages, table, *SEARCH)) == table_contents(build(pages, tmp_path / "new", *SEARCH))


@pytest.mark.long
def test_more_documents_than_spark_samples_are_numbered_alike_in_any_partitions(build, tmp_path, no_scorer):
    texts = [f"# Part {n}\n\nThe limit is {n}.\n\n" * (1 + n % 3) for n in range(4000)]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    tables = (build(corpus, tmp_path / f"table-{count}", *SEARCH, f"partitions={count}") for count in (1, 3))
    assert table_contents(next(tables)) == table_contents(next(tables))


@pytest.mark.long
def test_an_update_that_empties_the_corpus_leaves_the_table(build, tmp_path, no_scorer):
    pages, table = write_pages(tmp_path / "in", ["The zorblat limit is 17. " * 3]), tmp_path / "table"
    build(pages, table, *SEARCH)
    (pages / "0.md").write_text("AKIAIOSFODNN7EXAMPL3")
    with pytest.raises(gramtable.Error, match="is empty"):
        build(pages, table, *SEARCH)
    assert sources_with(table, "zorblat") == ["0.md"]


@pytest.mark.long
def test_fits_are_kept_until_the_changes_add_up(build, texts, tmp_path, monkeypatch):
    def fitted_after(count):
        corpus = write_jsonl(tmp_path / "corpus.jsonl", [text[:200] for text in texts if len(text) > 200][:count])
        manifest = read_manifest(table := build(corpus, tmp_path / "table", *SEARCH, "ingest.held_out=12"))
        with gramtable.open(table) as opened:
            (calibration,) = opened.reader.generation.calibrations()
        assert "recall" in manifest.files
        return "scorer" in manifest.seconds, not calibration.figures.get("inherited")

    assert fitted_after(60) == (True, True)
    with monkeypatch.context() as patch:
        patch.delattr("gramtable.pretrained.models.load_for_calibration")
        assert fitted_after(62) == (False, False)
    assert fitted_after(64) == (True, True)


def test_a_baseline_holds_for_the_same_settings_and_a_twentieth_of_the_tokens():
    table = Manifest("phrases", "", "", 0, {}, baseline=baseline_for(None, "settings", [60, 40]))
    assert baseline_for(table, "settings", [63, 38]) == table.baseline
    assert baseline_for(table, "settings", [63, 37]) != table.baseline
    assert baseline_for(table, "others", [60, 40]) != table.baseline


@pytest.mark.long
def test_watching_follows_edits_and_outlives_a_bad_one(spark, texts, model_folder, tmp_path, no_scorer, monkeypatch):
    pages, note = write_pages(tmp_path / "in", texts[:6]), tmp_path / "note.txt"
    note.write_text("The florp limit is 18.")
    table = pages / "table"  # its own files must not count as changes
    settings = (f"model={model_folder}", "embed.max_vectors=0", "recall.vectors=false", "mine.entities=none", *SEARCH)

    def steps():
        assert sources_with(table, "florp") == ["note.txt"]
        (pages / "new.md").write_text("The zorblat limit is 17.")
        yield
        assert sources_with(table, "zorblat") == ["in/new.md"]
        (pages / ".gitignore").write_text("*.log")
        (pages / "build.log").write_text("Not a change.")
        note.write_text("")
        yield
        assert sources_with(table, "florp") == ["note.txt"]
        (draft := tmp_path / "draft").write_text("The glorp limit is 19.")
        draft.replace(note)
        yield
        assert (sources_with(table, "florp"), sources_with(table, "glorp")) == ([], ["note.txt"])
        raise Stopped

    said, step = [], steps()
    monkeypatch.setattr(watching.progress, "log", lambda line: said.append(line) or ("Watching" in line and next(step)))
    with suppress(Stopped):
        watching.watch(load_config(None, [*settings, f"input={[str(pages), str(note)]}", f"out={table}"]), None, len)
    assert sum("error" in line for line in said) == 1
    assert sum("Watching" in line for line in said) == 4


def test_only_local_inputs_can_be_watched(cli, tmp_path):
    assert "--watch" in cli("build", "--input=s3://a/b", f"--out={tmp_path / 'table'}", "--watch", status=1).err
