"""The real libraries, against a small local server that answers as the Hub does."""

import gzip
import hashlib
import io
import json
import pickle
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from huggingface_hub import HfFileSystem, constants, hf_api

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.finding.hub import hub_parts
from gramtable_pipeline.sources.source import documents_in
from gramtable_schemas.errors import Error
from tests.support.reading import documents_of, record_id, texts_of

NEW, OLD, CONVERTED, UNEVEN = (letter * 40 for letter in "abcd")
CARD = b"""---
configs:
- config_name: en
  default: true
  data_files: [{split: train, path: en/train*}, {split: test, path: en/test*}]
- config_name: german
  data_files: [{split: train, path: de/*}]
---
"""
ROUTE = re.compile(r"(?:/api)?/datasets/owner/notes(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


def parquet(text, column="text"):
    pq.write_table(pa.table({column: [text]}), data := io.BytesIO())
    return data.getvalue()


TEXTS = {"en/train-0": "One.", "en/train-1": "Two.", "en/test-0": "Test.", "de/all": "Eins."}
FILES = {f"{name}.parquet": parquet(text) for name, text in TEXTS.items()} | {
    "README.md": CARD,
    "top.jsonl": b'{"text": "Top."}\n',
    "raw/a b.jsonl.gz": gzip.compress(b'{"text": "Packed."}\n'),
    "raw/deep/b.tsv": b"id\ttext\n1\tTabs, not commas.\n",
    "raw/deep/c[1].txt": b"A line.\n",
    "raw/logo.png": b"",
    "raw/.hidden.txt": b"Hidden.\n",
}
COMMITS = {
    NEW: FILES,
    OLD: FILES | {"en/train-1.parquet": parquet("Old."), "en/test-0.parquet": parquet("Old test.")},
    UNEVEN: {"a.parquet": parquet("A."), "b.parquet": parquet("B.", "content"), "c.parquet": b"PAR1"},
    CONVERTED: {"en/train/0000.parquet": parquet("Converted."), "en/test/0000.parquet": parquet("Converted test.")},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        if not (route := ROUTE.fullmatch(address.path)):
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        revision, path = unquote(route[2] or "main"), unquote(route[3] or "")
        if (commit := self.server.refs.get(revision, revision)) not in COMMITS:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files, headers = COMMITS[commit], {"X-Repo-Commit": commit}
        if route[1] in (None, "revision"):
            return self.answer(200, headers, json.dumps({"id": "owner/notes", "sha": commit}).encode())
        if route[1] == "tree" and path == self.server.refused_folder:
            return self.answer(403, {})
        if route[1] == "tree" and (entries := tree(files, path, "recursive=true" in address.query.lower())):
            return self.answer(200, headers, json.dumps(entries).encode())
        if route[1] == "tree" or path not in files:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{hashlib.sha1(files[path]).hexdigest()}"'
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, headers, files[path][int(wanted[1]) : int(wanted[2]) + 1])
        return self.answer(200, headers, files[path])

    do_HEAD = do_GET

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        paths, files = parse_qs(form)["paths"], COMMITS[self.path.rpartition("/")[2]]
        self.answer(200, {}, json.dumps([entry for entry in tree(files, "", True) if entry["path"] in paths]).encode())

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


def tree(files, folder, recursive):
    paths = {*files, *(name[:at] for name in files for at, letter in enumerate(name) if letter == "/")}
    inside = re.compile(re.escape(folder + "/" * bool(folder)) + (".+" if recursive else "[^/]+"))
    return [
        {"type": "file" if path in files else "directory", "path": path, "size": len(files.get(path, "")), "oid": "0"}
        for path in sorted(filter(inside.fullmatch, paths))
    ]


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: look_up(host, *rest) if host == "127.0.0.1" else pytest.fail(host)
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.refs = {"main": NEW, "v1": OLD, "fix/typos": OLD, "refs/pr/3": OLD, "refs/convert/parquet": CONVERTED}
        server.refused_folder = None
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", endpoint)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)  # these two ask other hosts
        monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
        yield server
        server.shutdown()
    HfFileSystem.clear_instance_cache()


def find(name, **settings):
    return hub_parts(f"hf://{name}", IngestConfig(**settings))


def texts_in(parts):
    """Reads each part after a trip to an executor."""
    return [record.text for part in parts for record in pickle.loads(pickle.dumps(part)).read(IngestConfig())]


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("owner/notes", ["One.", "Two."]),
        ("datasets/owner/notes/german", ["Eins."]),
        ("datasets/owner/notes/en", ["One.", "Two."]),
        ("datasets/owner/notes@v1", ["One.", "Old."]),
        ("owner/notes@v1/en:test", ["Old test."]),
        ("owner/notes@refs/pr/3:test", ["Old test."]),
        ("datasets/owner/notes@main/en/train-*.parquet", ["One.", "Two."]),
        ("datasets/owner/notes@fix%2Ftypos/en/train-1.parquet", ["Old."]),
        (f"datasets/owner/notes@{OLD}/*/t*-1.*", ["Old."]),
        ("datasets/owner/notes/**/all.parquet", ["Eins."]),
        ("datasets/owner/notes/top.jsonl", ["Top."]),
        ("datasets/owner/notes/de/", ["Eins."]),
        ("datasets/owner/notes/raw", ["Packed.", "Tabs, not commas.", "A line."]),
        ("datasets/owner/notes@~parquet", ["Converted."]),
        ("datasets/owner/notes@~parquet/en:test", ["Converted test."]),
        ("datasets/owner/notes@refs/convert/parquet/en/train", ["Converted."]),
    ],
)
def test_names(name, texts):
    assert texts_in(find(name)[0]) == texts


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("datasets/owner/notes@v2/en/*", "no revision 'v2'"),
        ("owner/notes@fix/typos", "no revision 'fix'.*%2F"),
        ("datasets/owner/other/*.parquet", "no dataset 'owner/other'.*HF_TOKEN"),
        ("datasets/owner/notes/en/*.csv", "matches no file"),
        ("datasets/owner/notes/fr/a.parquet", "matches no file"),
        ("owner/notes/fr", "matches no file.*no config either.*'en', 'german'"),
        ("owner/notes/raw/logo.png", "none of its files is Parquet"),
        ("owner/notes/en/*:test", "both by file names and by split"),
        ("owner/notes/top.jsonl:train", "both by file names and by split"),
        ("owner/notes@~parquet/en:dev", "splits are: train, test"),
        ("owner/notes/en@v1", "revision comes right after"),
        ("owner/notes:test@v1", "revision after the split"),
        ("notes@v1", "no valid owner/name"),
        ("owner/notes@", "empty revision"),
        ("models/owner/notes", "not a dataset"),
    ],
)
def test_wrong_names(name, said):
    with pytest.raises(Error, match=said):
        find(name)


@pytest.mark.parametrize("name", ["owner/notes", "owner/notes@main/en", "datasets/owner/notes/en/train-*"])
def test_tasks_read_the_commit_that_the_driver_saw(hub, name):
    parts, revision = find(name)
    assert find(name)[1] == revision
    hub.refs["main"] = OLD
    assert texts_in(parts) == ["One.", "Two."]
    moved, moved_revision = find(name)
    assert texts_in(moved) == ["One.", "Old."]
    assert moved_revision != revision


def test_a_configs_digest_and_shard_names_are_those_of_earlier_builds():
    origins = [("train", [f"hf://datasets/owner/notes@{NEW}/de/all.parquet"], [("owner/notes", NEW)])]
    [part], revision = find("owner/notes/german")
    assert (part.file, revision) == (
        "hf://owner/notes/german:train-0",
        xxhash.xxh3_128_hexdigest(repr(origins).encode()),
    )


@pytest.mark.parametrize(
    ("name", "path"), [("hf://owner/notes", "notes:train-0"), ("hf://owner/notes/en/train*", "en/train-0.parquet")]
)
def test_a_record_is_named_by_its_shard_and_its_text_and_never_by_its_position(name, path):
    first = record_id(path, "One.")
    assert documents_of(name)[0].id == first
    assert texts_of(name, exclude_ids=(first,)) == ["Two."]
    with pytest.raises(Error, match=f"is now {first}"):
        list(documents_in([name], IngestConfig(exclude_ids=(path.rpartition("/")[2] + "#1",))))


def test_files_are_left_out_as_in_a_local_folder(capsys):
    parts, _ = find("datasets/owner/notes/**", exclude=("deep/", "de/", "*.gz", "/top.jsonl"))
    assert [part.file for part in parts] == [
        f"hf://datasets/owner/notes/en/{name}.parquet" for name in ("train-0", "train-1")
    ]
    warnings = capsys.readouterr().err
    assert "left out en/test-0.parquet" in warnings
    assert "passed over raw/logo.png" in warnings


@pytest.mark.parametrize("path", ["raw/**", "raw/*.gz", "raw"])
def test_a_listing_that_fails_is_not_taken_for_an_empty_one(hub, path):
    hub.refused_folder = "raw"
    with pytest.raises(Error, match="403"):
        find(f"datasets/owner/notes/{path}")


@pytest.mark.parametrize(("number", "file"), [(1, "b.parquet"), (2, "c.parquet")])
def test_a_file_with_other_columns_or_damage_is_named(number, file):
    parts, _ = find(f"datasets/owner/notes@{UNEVEN}/*")
    with pytest.raises(Error, match=f"Can't read hf://datasets/owner/notes/{file}"):
        texts_in([parts[number]])
