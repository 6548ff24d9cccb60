"""The Makefile's corpora and the files in conf/."""

import bz2
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import datasets
import numpy as np
import pytest
from transformers import AutoTokenizer

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.builds.build import run_build
from gramtable_pipeline.config import load_config
from tests.support import tiny
from tests.support.files import write_jsonl
from tests.support.naive import NaiveTable, assert_same, passages_of

NO_VECTORS = "--set embed.max_vectors=0 --set recall.vectors=false"
ROOT = Path(__file__).parents[2]


def make(*arguments):
    environment = f"VENV={sys.prefix}", "-o", f"{sys.prefix}/.ready"  # the one that runs the tests, as it is
    run = subprocess.run(["make", "-C", ROOT, *environment, *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.long
def test_make_wikipedia_downloads_a_dump_and_builds_it(site, model_folder, tmp_path):
    text = "It lies on the [[Isle of Vane|isle of Vane]], {} miles out. Ships pass the isle of Vane."
    pages = [
        f"<page><title>Bay {n}</title><ns>0</ns><id>{n}</id><revision><text>{text.format(n)}</text></revision></page>"
        for n in range(5)
    ]
    name = "site/enwiki-latest-pages-articles-multistream"
    streams = [bz2.compress(piece.encode()) for piece in ("<mediawiki>\n", *pages, "</mediawiki>")]
    (tmp_path / f"{name}.xml.bz2").write_bytes(b"".join(streams))
    (tmp_path / f"{name}-index.txt.bz2").write_bytes(bz2.compress(f"{len(streams[0])}:0:Bay 0\n".encode()))
    places = f"URL={site}", f"DATA={tmp_path}/data", f"OUT={tmp_path}/table"
    make("wikipedia", *places, "MASTER=local[2]", f"ARGS=--set model={model_folder} {NO_VECTORS}")
    with gramtable.open(tmp_path / "table") as table:
        phrases = [table.phrase(number) for number in range(len(table))]
    assert [(found.kind, found.count) for found in phrases if found.text == " isle of Vane"] == [("entity", 10)]


def test_make_arxiv_takes_inputs_and_a_master_and_then_downloads_nothing():
    commands = make("--dry-run", "arxiv", "INPUT=a.json papers/*.tar", "MASTER=yarn")
    assert "download" not in commands
    assert "--master 'yarn'" in commands
    assert "conf/arxiv.toml" in commands
    assert "--input 'a.json' --input 'papers/*.tar'" in commands


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.toml")), ids=lambda path: path.name)
def test_each_config_loads(path):
    assert load_config(path).out == f"out/{path.stem}"


@pytest.mark.slowest
def test_the_papers_shape_with_stand_in_models(spark, texts, tokenizer, tmp_path):
    model, encoder = "FacebookAI/xlm-roberta-base", tiny.save(tmp_path / "encoder", tiny.encoder(1024), tokenizer)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts[:15])
    settings = f"model={model}", f"embed.encoder={encoder}", f"input={corpus}", f"out={tmp_path}/table"
    run_build(load_config(ROOT / "conf/paper.toml", settings))
    manifest = read_manifest(tmp_path / "table")
    assert (manifest.index.token_bytes, manifest.stores["vectors"].record_bytes) == (3, 2048)
    with gramtable.open(tmp_path / "table") as table:
        vectors = table.vectors(np.arange(len(table)))
        assert vectors.shape == (len(table), 1024)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01)
        naive = NaiveTable(passages_of(AutoTokenizer.from_pretrained(model), texts[:15]), 3)
        assert all(table.phrase(table.find(tokens)).count == naive.counts[tokens] for tokens in naive.phrases)


@pytest.mark.long
def test_datasets_are_read_on_the_executors(build, texts, tokenizer, tmp_path, monkeypatch):
    """The datasets library takes a local folder for a repository of the same name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    datasets.Dataset.from_dict({"Text": texts[:10]}).save_to_disk("saved", num_shards=3)
    Path("owner/notes").mkdir(parents=True)
    for shard in (1, 2):
        datasets.Dataset.from_dict({"text": texts[10 * shard :][:10]}).to_parquet(f"owner/notes/train-{shard}.parquet")
    Path("more.json").write_text(json.dumps(texts[30:35]))
    with gramtable.open(build(["saved", "hf://owner/notes", "more.json"], tmp_path / "table")) as table:
        assert_same(table, NaiveTable(passages_of(tokenizer, texts[:35])))
