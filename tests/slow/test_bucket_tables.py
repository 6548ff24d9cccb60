"""Opening a table by its URL, on a real S3 server."""

import json
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_schemas.manifest import encode_manifest
from tests.support.files import flip_bit, table_contents
from tests.support.s3 import SECRET

pytestmark = pytest.mark.cluster
OTHER_TABLE = Path(__file__).parents[1] / "fixtures" / "version-1"


def cached(url):
    """The files of the local copy."""
    with gramtable.open(url) as table:
        found = table_contents(table.reader.path)
    return {name: content for name, content in found.items() if not name.startswith(".")}


def downloads(proxy):
    return [request for request in proxy.requests if "/generation-" in request.path]


def test_a_table_is_fetched_once_and_decodes(published, proxy, table, table_folder, model, ids):
    def generated(opened):
        with gramtable.attach(model, opened):
            return model.generate(ids, max_new_tokens=8, do_sample=False)

    with gramtable.open(published) as fetched:
        assert torch.equal(generated(fetched), generated(table))
        assert downloads(proxy)
        proxy.requests.clear()
        assert published.encode() in (pickled := pickle.dumps(fetched))
        assert len(pickle.loads(pickled)) == len(table)
    assert cached(published) == table_contents(table_folder)
    assert not downloads(proxy)


def test_the_commands_take_a_url(cli, published, tmp_path):
    assert published in cli("inspect", published).out
    assert f"{published} is whole" in cli("verify", published).out
    assert "this machine" in cli("report", published, "--out", f"{published}.html", status=1).err
    assert "it has no manifest.json" in cli("inspect", published.removesuffix("/table"), status=1).err
    assert "no such folder" in cli("inspect", f"{published}s", status=1).err


def test_verify_checks_the_bucket_and_not_the_copy(cli, s3, published):
    cached(published)
    name = f"{published}/generation-1/tokenizer.json"
    s3.put(name, s3.get(name)[::-1])
    assert f"{name} is damaged: its checksum" in cli("verify", published, status=1).err
    s3.delete(name)
    assert f"{name} is damaged: the file is missing" in cli("verify", published, status=1).err


def test_a_calibration_reaches_the_bucket_and_other_machines(cli, published, monkeypatch, tmp_path):
    def tokens_by_machine(machine):
        monkeypatch.setenv("GRAMTABLE_CACHE", str(tmp_path / machine))
        return [found["max_tokens"] for found in json.loads(cli("inspect", published, "--json").out)["calibrations"]]

    assert tokens_by_machine("theirs") == tokens_by_machine("ours") != [512]
    cli("calibrate", published, "--set=calibrate.max_tokens=512")
    assert tokens_by_machine("theirs") == [512]


def test_a_fetch_resumes_inside_a_file(s3, proxy, table_folder, tmp_path):
    url = s3.upload(table_folder, s3.new_folder())
    largest = max(table_folder.glob("generation-*/*.lmdb"), key=lambda path: path.stat().st_size)
    proxy.meddle = lambda request: 403 if largest.name in request.path else None
    with pytest.raises(gramtable.Error, match="refuses"):
        gramtable.open(url)
    (part,) = (tmp_path / "cache").rglob(f".{largest.name}.part")
    part.write_bytes(largest.read_bytes()[:1000])
    done = {path.name for path in part.parent.glob("[!.]*")}
    proxy.meddle = lambda request: None
    proxy.requests.clear()
    assert cached(url) == table_contents(table_folder)
    assert done
    assert done.isdisjoint(request.path.rpartition("/")[2] for request in downloads(proxy))
    assert next(r for r in downloads(proxy) if largest.name in r.path).headers["range"].startswith("bytes=1000-")


def test_a_damaged_object_is_refused(s3, table_copy):
    flip_bit(next(table_copy.glob("generation-*/continuations-00000.blocks")), 5000)
    with pytest.raises(gramtable.CorruptTable, match=r"s3://.*continuations-00000.blocks is damaged"):
        gramtable.open(s3.upload(table_copy, s3.new_folder()))


def test_processes_that_fetch_at_once_download_each_file_once(published, proxy, table):
    proxy.meddle = lambda request: time.sleep(0.05)
    command = [sys.executable, "-c", "import gramtable, sys; print(len(gramtable.open(sys.argv[1])))", published]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [int(process.communicate()[0]) for process in processes] == [len(table)] * 3
    asked = [(request.path, request.headers.get("range")) for request in downloads(proxy)]
    assert len(asked) == len(set(asked)) > 0


@pytest.mark.parametrize("generation", ["generation-1", "generation-2"], ids=["deleted and built anew", "rebuilt"])
def test_a_rebuild_during_a_fetch_gives_the_new_table_whole(s3, published, proxy, tmp_path, generation):
    other, requests = shutil.copytree(OTHER_TABLE, tmp_path / "other"), count()
    (other / (manifest := read_manifest(other)).generation).rename(other / generation)
    (other / "manifest.json").write_bytes(encode_manifest(replace(manifest, generation=generation)))

    def rebuild(request):
        if "/generation-" in request.path and next(requests) == 3:
            old = s3.names(published)
            s3.upload(other, published)
            for name in (name for name in old if not (other / name).exists()):
                s3.delete(f"{published}/{name}")
        elif "manifest" in request.path:
            time.sleep(0.3)  # until that is done: a real build's old files outlive its manifest

    proxy.meddle = rebuild
    assert cached(published) == table_contents(other)


def test_throttling_and_dropped_connections_are_outlasted(published, proxy, table_folder):
    faults, requests = [503, "drop", 429, "cut", 500, "lose"], count()
    proxy.meddle = lambda request: faults[number // 3 % 6] if (number := next(requests)) % 3 == 0 else None
    assert cached(published) == table_contents(table_folder)
    assert next(requests) > 3 * len(faults)


@pytest.mark.parametrize(
    "command", ["inspect {}", "preview {}", "build --input {} --out out", "build --input . --out {}"]
)
def test_each_mistake_gets_its_own_message_at_once(cli, published, proxy, command, monkeypatch, tmp_path):
    def refusal(url):
        proxy.requests.clear()
        message = cli(*command.format(url).split(), status=1).err
        assert len(proxy.requests) <= 3
        assert "test-secret" not in message
        return message

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("Tides.")
    assert "The bucket s3://absent does not exist" in refusal("s3://absent/table")
    assert "no hdfs:// storage" in refusal("hdfs://127.0.0.1/table")
    assert "must hold no credentials" in refusal(f"s3://key:{SECRET}@tests/table")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-mistyped")
    assert "refuses its credentials" in refusal(published)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}\n")
    assert "a line's end" in refusal(published)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no credentials were found" in refusal(published)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint.removeprefix("http://"))
    assert "Check AWS_ENDPOINT_URL" in refusal(published)
