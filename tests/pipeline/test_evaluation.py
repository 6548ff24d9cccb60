import json
import math

import numpy as np
import pytest
import torch
from tokenizers.processors import TemplateProcessing

import gramtable
from gramtable.output.progress import Activity
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable_pipeline.calibration.control import control_view
from gramtable_pipeline.calibration.intervals import interval, resampled_means
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.evaluation.names import completions
from gramtable_pipeline.evaluation.overlap import overlap
from gramtable_pipeline.evaluation.text import Text
from gramtable_pipeline.sources.document import Document
from tests.support import tiny
from tests.support.files import write_jsonl


def test_eval_takes_the_first_tokens_of_the_first_documents_that_have_as_many(
    cli, table_folder, table, model, tokenizer, corpus, texts
):
    ids = torch.tensor([tokens[:100] for tokens in tokenizer(texts)["input_ids"] if len(tokens) >= 100][:5])
    result = json.loads(cli("eval", table_folder, corpus, "--limit", 5, "--tokens", 100, "--json").out)
    assert (result["documents"], result["tokens"]) == (5, 495)
    with torch.no_grad():
        assert result["perplexity"]["bare"] == pytest.approx(math.exp(model(ids, labels=ids).loss), rel=1e-4)
        with gramtable.attach(model, table):
            output = model(ids, labels=ids)
    assert result["perplexity"]["memory"] == pytest.approx(math.exp(output.loss), rel=1e-4)
    assert result["accuracy"]["memory"] == pytest.approx((output.logits[:, :-1].argmax(-1) == ids[:, 1:]).sum() / 495)
    low, high = result["perplexity"]["interval"]
    assert low < result["perplexity"]["change"] < high < 0
    assert "lower --tokens" in cli("eval", table_folder, corpus, "--tokens", 99_999, status=1).err


def test_eval_predicts_each_token_of_a_long_document_once(cli, table_folder, tokenizer, texts, tmp_path):
    text = " ".join(texts[:40])
    result = json.loads(
        cli("eval", table_folder, write_jsonl(tmp_path / "long.jsonl", [text]), "--json", "--no-controls").out
    )
    assert result["tokens"] == len(tokenizer(text)["input_ids"]) - 1 > 2048


def test_eval_shows_each_half_beside_its_control(cli, table_folder, table, model, tokenizer, tmp_path):
    held_out = [tokenizer.decode(passage) for passage in table.reader.held_out()[::8]]
    path = write_jsonl(tmp_path / "new.jsonl", held_out)
    result = json.loads(cli("eval", table_folder, path, "--json").out)
    perplexity = {name: figures["perplexity"]["memory"] for name, figures in result["ablations"].items()}
    assert list(perplexity) == ["continuations", "unigrams only", "vectors", "shuffled vectors"]
    assert perplexity["continuations"] < perplexity["unigrams only"] < result["perplexity"]["bare"]
    beyond = result["beyond_controls"]["continuations"]["perplexity"]["change"]
    assert beyond == pytest.approx(perplexity["continuations"] / perplexity["unigrams only"] - 1)
    alone = json.loads(cli("eval", table_folder, path, "--json", "--methods", "continuations,back_off").out)
    assert (alone["perplexity"]["memory"], alone["ablations"]) == (perplexity["continuations"], {})
    assert "with vectors against shuffled vectors" in cli("eval", table_folder, path, "--limit", 1).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either the PATH"),
        (["--tasks", "piqa", "--tokens", 5], "are for text"),
        (["--tasks", "x", "--methods", "magic"], "is no method"),
    ],
)
def test_eval_refuses_what_makes_no_sense(cli, table_folder, arguments, message):
    assert message in cli("eval", table_folder, *arguments, status=1).err


def test_eval_refuses_another_tokenizer_before_it_runs_the_model(cli, table_folder, corpus, tokenizer, tmp_path):
    other = tiny.save(tmp_path, tiny.causal_model(vocab_size=300), tokenizer)
    assert "another tokenizer" in cli("eval", table_folder, corpus, "--limit", 2, "--model", other, status=1).err


def test_the_control_keeps_single_tokens_and_gives_each_vector_to_one_other_phrase(table):
    view = control_view(table.reader)
    assert view.ids_by_order(np.array([[4, 9, -1], [-1, -1, -1]])).tolist() == [[4, -1, -1], [-1, -1, -1]]
    shuffled = view.slots(np.arange(-1, 1500))
    assert shuffled[0] == -1
    assert sorted(shuffled[1:]) == list(range(1500))
    assert (shuffled[1:] == np.arange(1500)).mean() < 0.01


def test_overlap_tells_the_corpus_from_new_text(table, naive, tokenizer, texts):
    reader, new = table.reader, table.reader.held_out()
    is_new = {tuple(passage.tolist()) for passage in new}
    known = [np.array(ids) for ids in tokenizer(texts)["input_ids"] if len(ids) > 100 and tuple(ids) not in is_new]
    assert overlap(reader, known)["copied"] > 0.9
    figures = overlap(reader, new)
    assert figures["copied"] < 0.25
    longest = [tuple(p[end - 5 : end].tolist()) in naive.ids for p in new for end in range(5, len(p) + 1)]
    assert figures["in_longest_ngrams"] == sum(longest) / sum(map(len, new))


@pytest.mark.long
def test_a_name_is_completed_from_its_first_word(build_samples, tokenizer, tmp_path):
    folder = build_samples(tmp_path / "table", last_stage="write")
    tokens = np.array(tokenizer("Then Barnaby left the Royal Opera House for good.")["input_ids"])
    with gramtable.open(folder) as table:
        found = completions(table.reader, plain_tokenizer(table.reader.tokenizer_json()), tokens)
        assert [tokenizer.decode(tokens[places]).strip() for places in found] == ["Opera House"]


def test_the_interval_holds_the_true_mean_nineteen_times_in_twenty():
    random = np.random.default_rng(0)
    bounds = [interval(resampled_means(random.normal(1, 3, 50))) for _ in range(100)]
    assert 88 <= sum(low < 1 < high for low, high in bounds) <= 99


def test_a_tokenizers_start_token_opens_every_window(table, model, tokenizer, texts, monkeypatch):
    backend, reader = plain_tokenizer(table.reader.tokenizer_json()), table.reader
    backend.post_processor = TemplateProcessing(
        "<|start|> $A <|end|>", special_tokens=[("<|end|>", 0), ("<|start|>", 1)]
    )
    monkeypatch.setattr(reader, "tokenizer_json", backend.to_str)
    document = " ".join(texts[:40])
    windows = Text(model, table, [Document("", "", document)], None, None).windows
    assert [token for window in windows for token in window[1:]] == tokenizer(document)["input_ids"]
    assert max(map(len, windows)) == 1024
    pieces = Recording(model, reader, 512, Activity("calibrate")).fitting
    assert {window[0] for window in windows} == {piece.tokens[0] for piece in pieces} == {1}
