"""A real model, converted by llama.cpp's own script, with a table that Spark builds for it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gramtable
from tests.support.files import write_jsonl
from tests.support.serving import ANSWERS, check_endpoint, served

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("error:.*is not calibrated")]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm2") / "model.gguf"
    subprocess.run([sys.executable, ROOT / "scripts/convert_to_gguf.py", MODEL, path], check=True)
    return str(path)


@pytest.fixture(scope="module")
def folder(build, texts, tmp_path_factory):
    corpus = write_jsonl(tmp_path_factory.mktemp("facts") / "corpus.jsonl", [*texts, " ".join(ANSWERS.values())])
    settings = f"model={MODEL}", "recall.enabled=true", "ingest.held_out=12", "calibrate.max_tokens=512"
    return build(corpus, corpus.with_name("table"), *settings)


def test_the_gguf_is_recognised_and_learns_a_fact(load_llama, smollm2, folder, table):
    llama, prompt = load_llama(smollm2), f"Question: {next(iter(ANSWERS))}\nAnswer:"
    assert "1874" not in json.dumps(llama(prompt, temperature=0)["choices"])
    with gramtable.open(folder) as own, gramtable.attach(llama, own):
        assert "1874" in llama(prompt, temperature=0)["choices"][0]["text"]
    with pytest.raises(gramtable.Error, match="another vocabulary"):
        gramtable.attach(llama, table)


def test_it_is_served_with_drafts(smollm2, folder, tmp_path):
    methods = "--methods", "continuations,recall,back_off,drafting"
    with served(tmp_path / "log", folder, "--model", smollm2, *methods) as client:
        check_endpoint(client, "any")
