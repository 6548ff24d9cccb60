"""Builds whose input, work folder and table are on a real S3 server."""

import json
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from obstore.store import S3Store

import gramtable
from gramtable.storage.locations import located
from gramtable_pipeline.builds import runner
from gramtable_pipeline.writing import locks, publishing
from gramtable_pipeline.writing.files import write_file
from gramtable_schemas.manifest import Manifest
from tests.support import dying_build
from tests.support.files import table_contents, without_fingerprint, write_jsonl
from tests.support.s3 import KEY, SECRET
from tests.support.samples import pack_arguments

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("short_leases")]


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.5)
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 3)


def test_a_build_through_a_failing_proxy_replaces_a_table(
    cli, s3, proxy, published, spark, corpus, arguments, expected
):
    choose, folder = random.Random(0), published.removesuffix("/table")
    s3.put(f"{folder}/in/{corpus.name}", corpus.read_bytes())
    proxy.meddle = lambda request: choose.choice([503, 429, "drop", "lose", "cut", *[None] * 45])
    printed = cli("build", *arguments[1:], f"--input={folder}/in", f"--out={published}")
    assert published in printed.out
    assert without_fingerprint(s3.table_contents(published)) == without_fingerprint(expected)
    assert {name.partition("/")[0] for name in s3.names(published)} == {
        ".gramtable-lock",
        "generation-2",
        "manifest.json",
    }
    assert b"<html" in s3.get(f"{published}.report.html")
    for data in (
        printed.out.encode(),
        printed.err.encode(),
        *(s3.get(f"{folder}/{name}") for name in s3.names(folder)),
    ):
        assert KEY.encode() not in data
        assert SECRET.encode() not in data
    assert not [name for name in spark.sparkContext.environment if name.startswith("AWS")]

    proxy.meddle, before = lambda request: None, s3.table_contents(published)
    printed = cli("build", *arguments[1:], f"--input={folder}/in", f"--out={published}")
    assert printed.err.count("reused") == 14
    assert s3.table_contents(published) == before


def test_a_build_killed_at_each_step_of_publishing(cli, s3, published, arguments, expected):
    old, is_published = s3.table_contents(published), False
    cli("build", *arguments, f"--out={published}-first", f"--set=work={published}.work")
    for point in dying_build.BUCKET_POINTS:
        command = [sys.executable, dying_build.__file__, point, *arguments, f"--out={published}"]
        killed = subprocess.run(command, capture_output=True, text=True)
        assert killed.returncode == -signal.SIGKILL, (point, killed.stderr)
        is_published |= point == "switched"
        assert s3.table_contents(published) == (expected if is_published else old), point
        cli("verify", published)
    cli("build", *arguments, f"--out={published}")
    assert s3.table_contents(published) == expected
    assert {name.partition("/")[0] for name in s3.names(published)} == {
        ".gramtable-lock",
        "generation-4",
        "manifest.json",
    }


def test_of_two_builds_started_together_one_is_refused(build, s3, corpus):
    out, together = f"{s3.new_folder()}/table", threading.Barrier(2)

    def outcome(order):
        together.wait()
        try:
            return build(corpus, out, f"mine.max_order={order}") and "published"
        except gramtable.Error as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        outcomes = dict(zip(pool.map(outcome, (1, 2)), (1, 2), strict=True))
    assert s3.table_contents(out)["manifest"].index.max_order == outcomes.pop("published")
    assert "Another build is writing" in next(iter(outcomes))


def propose(publisher, content):
    folder = publisher.new_generation()
    files = {"hashing": write_file(folder / "content", content)}
    publisher.propose(Manifest("rows", folder.name, content.decode(), 0, {}, files=files))


@pytest.mark.parametrize("first_to_publish", [0, 1])
def test_of_two_builds_that_both_believe_in_their_lock_one_publishes(s3, tmp_path, first_to_publish):
    out = located(f"{s3.new_folder()}/table")
    publishers = [publishing.BucketPublisher(out, tmp_path, lambda: True) for _ in range(2)]
    for number, publisher in enumerate(publishers):
        propose(publisher, b"%d" % number)
    publishers.pop(first_to_publish).publish()
    with pytest.raises(gramtable.Error, match="taken over"):
        publishers[0].publish()
    assert s3.table_contents(str(out))["content"] == b"%d" % first_to_publish


def test_a_number_is_not_used_again_once_its_generation_is_removed(s3, tmp_path):
    def publisher():
        return publishing.BucketPublisher(out, tmp_path, lambda: True)

    out = located(f"{s3.new_folder()}/table")
    propose(first := publisher(), b"first")
    first.publish()
    propose(stalled := publisher(), b"stalled")
    again = publisher()
    assert again.find("first")
    again.publish()
    assert "generation-2/content" not in s3.names(str(out))
    assert (stalled.manifest.generation, publisher().new_generation().name) == ("generation-2", "generation-3")


def test_a_first_build_that_fails_leaves_nothing(s3):
    with pytest.raises(ZeroDivisionError), publishing.claim(located(folder := s3.new_folder()), "rows"):
        _ = 1 / 0
    assert s3.names(folder) == []


def test_a_build_that_has_lost_its_lock_publishes_nothing(s3, monkeypatch):
    out = located(f"{s3.new_folder()}/table")
    monkeypatch.setattr(locks, "RENEW_SECONDS", 10)
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 0.1)
    with publishing.claim(out, "rows") as stalled:
        propose(stalled, b"stalled")
        with publishing.claim(out, "rows"), pytest.raises(gramtable.Error, match="taken over"):
            stalled.publish()
    assert "manifest.json" not in s3.names(str(out))


def test_a_store_that_ignores_conditions_is_refused(s3, monkeypatch):
    put = S3Store.put
    monkeypatch.setattr(S3Store, "put", lambda store, key, data, mode: put(store, key, data))
    with (
        pytest.raises(gramtable.Error, match="ignores conditional writes"),
        publishing.claim(located(s3.new_folder()), "rows"),
    ):
        pass


def test_many_objects_one_replaced_in_mid_build_and_cleaning(build, cli, s3, monkeypatch, tmp_path):
    folder, texts = s3.new_folder(), [f"The tide rose {number} times." for number in range(1100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: s3.put(f"{folder}/in/{number}.txt", texts[number].encode()), range(len(texts))))
    out = build(f"{folder}/in", f"{folder}/table", "mine.max_order=2")
    old = s3.table_contents(out)
    assert old["manifest"].counts["select"]["documents"] == len(texts)

    def replacing_an_object(*arguments, source_key=runner._source_key):
        key = source_key(*arguments)
        s3.put(f"{folder}/in/7.txt", b"It ebbed, and ebbed.")
        return key

    s3.put(f"{folder}/in/7.txt", b"It fell.")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_source_key", replacing_an_object)
        with pytest.raises(gramtable.Error, match=r"7\.txt changed while it was being read"):
            build(f"{folder}/in", out, "mine.max_order=2")
    assert s3.table_contents(out) == old

    texts[7] = "It ebbed, and ebbed."
    new = s3.table_contents(build(f"{folder}/in", out, "mine.max_order=2"))
    local = table_contents(build(write_jsonl(tmp_path / "same.jsonl", texts), tmp_path / "table", "mine.max_order=2"))
    assert without_fingerprint(new) == without_fingerprint(local) != without_fingerprint(old)

    def outputs():
        return sorted({name.partition("/")[0] for name in s3.names(f"{out}.work") if "/" in name})

    assert len(outputs()) == 5  # the build has removed the earlier ones
    assert json.loads(cli("clean", out, "--json").out)["removed"] == []
    assert json.loads(cli("clean", out, "--all", "--json").out)["bytes"] > 0
    assert not outputs()
    assert s3.table_contents(out) == new


def test_tables_of_rows_and_of_states(build, cli, s3, texts, model_folder, mamba_folders, tmp_path):
    folder, corpus = s3.new_folder(), write_jsonl(tmp_path / "corpus.jsonl", texts[:5])
    packing = pack_arguments(corpus, model_folder, tmp_path / "rows")
    cli(*packing)
    cli(*packing, f"--out={folder}/rows")
    assert s3.table_contents(f"{folder}/rows") == table_contents(tmp_path / "rows")
    assert gramtable.TieredEmbedding(f"{folder}/rows").num_embeddings == 2000

    settings = ("kind=states", f"model={mamba_folders['mamba']}", "states.chunk_tokens=70", "mine.max_order=2")
    local = table_contents(build(corpus, tmp_path / "states", *settings))
    assert s3.table_contents(build(corpus, f"{folder}/states", *settings)) == local
    mixed = build(corpus, tmp_path / "mixed", *settings, f"work={folder}/states.work")
    assert table_contents(mixed) == local


def test_what_is_not_a_table_is_left_alone(build, s3, corpus):
    s3.put(f"{(folder := s3.new_folder())}/thesis.tex", b"Mine.")
    for out, message in (
        (folder, "not a table"),
        (f"{folder}/thesis.tex", "not a table"),
        ("s3://tests", "whole bucket"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            build(corpus, out)
    assert s3.names(folder) == ["thesis.tex"]
