"""The models that a build and the commands run, without the Spark that would schedule them."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForTokenClassification

from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.entities.tagger import tag
from gramtable_pipeline.models.encoder import encode
from tests.support import tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.99999), ("bfloat16", 0.999), ("int8", 0.99)])
def test_the_encoder(encoder_folder, texts, device, precision, cosine):
    phrases = [" ".join(text.split()[: 1 + number % 4]) for number, text in enumerate(texts[:40])]
    expected = encode(EmbedConfig(str(encoder_folder), precision="float32"), phrases, "cpu")
    found = encode(EmbedConfig(str(encoder_folder), precision=precision), phrases, device)
    assert np.sum(found * expected, 1).min() > cosine


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_the_entity_tagger(encoder_folder, tokenizer, texts, device, tmp_path):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(encoder_folder, id2label={0: "O", 1: "B-LOC"}, initializer_range=0.5)
    folder = str(tiny.save(tmp_path, AutoModelForTokenClassification.from_config(config), tokenizer))
    passages = [text[:200] for text in texts[:8]]
    assert list(tag(folder, passages, device)) == list(tag(folder, passages, "cpu")) != []


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_calibrating(cli, table_copy, device, dtype):
    settings = ("--set", "calibrate.exit_layer=0", "--set", "calibrate.max_tokens=2048", "--json")
    expected = json.loads(cli("calibrate", table_copy, *settings, "--device", "cpu").out)
    found = json.loads(cli("calibrate", table_copy, *settings, "--device", device, "--dtype", dtype).out)
    assert found["memory_perplexity"] == pytest.approx(expected["memory_perplexity"], rel=0.03)
    assert found["memory_perplexity"] < found["bare_perplexity"] / 2


def test_generating_and_evaluating(cli, stored_folder, table_folder, corpus, device):
    def run(place, *arguments):
        return json.loads(cli(*arguments, "--device", place, "--json").out)

    asking = "generate", stored_folder / "passage-table", "Q: When was the lighthouse of Skerrow built? A:", "--explain"
    found, expected = (run(place, *asking, "--max-new-tokens", 6) for place in (device, "cpu"))
    assert [found[key] for key in ("bare", "memory", "recalled")] == [
        expected[key] for key in ("bare", "memory", "recalled")
    ]
    found, expected = (run(place, "eval", table_folder, corpus, "--limit", 4) for place in (device, "cpu"))
    for variant in ("bare", "memory"):
        assert found["perplexity"][variant] == pytest.approx(expected["perplexity"][variant], rel=1e-3)


@pytest.mark.usefixtures("no_reranker")
def test_asking(cli, stored_folder, model_folder, device):
    asking = (
        "ask",
        stored_folder / "passage-table",
        "When was the lighthouse of Skerrow built?",
        "--model",
        model_folder,
    )
    found, expected = (
        json.loads(cli(*asking, "--device", place, "--max-new-tokens", 12, "--json").out) for place in (device, "cpu")
    )
    assert found == expected
    assert found["sources"]
