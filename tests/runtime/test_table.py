import subprocess
import sys

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

import gramtable
from gramtable.storage.sizes import parse_size
from tests.support.naive import assert_same


def test_it_holds_what_a_naive_counter_finds_outside_the_held_out_documents(table, naive):
    assert_same(table, naive)


def test_match_gives_the_longest_phrase_at_each_position(table, naive, tokenizer, texts):
    tokens = tokenizer("".join(texts[:20]))["input_ids"]
    for place, stray in ((7, -1), (50, 1 << 20), (90, tokens[90] + 65_536)):
        tokens[place] = stray
    assert table.match(tokens).tolist() == naive.match(tokens)
    assert table.match(torch.tensor(tokens)).tolist() == naive.match(tokens)
    assert table.match([]).tolist() == []


def test_find_needs_the_whole_phrase(table, naive):
    phrase = next(phrase for phrase in naive.phrases if len(phrase) == 3)
    assert [table.find(tokens) for tokens in ([], [1, *phrase], phrase * 9, [-1])] == [None] * 4


def test_a_phrase_has_its_text_and_kind(table, tokenizer):
    phrase = table.phrase(table.find(tokenizer(" the message")["input_ids"]))
    assert (phrase.text, phrase.kind) == (" the message", "ngram")


def test_the_most_frequent_multi_token_phrases_have_the_encoders_vectors(table, naive, encoder_folder):
    chosen = [number for number, phrase in enumerate(naive.phrases) if len(phrase) > 1][:1500]
    assert np.flatnonzero(table.has_vector(np.arange(len(table)))).tolist() == chosen
    texts = [table.phrase(number).text.strip() for number in chosen]
    visible = [place for place, text in enumerate(texts) if text]
    expected = SentenceTransformer(str(encoder_folder)).encode(texts, normalize_embeddings=True)
    np.testing.assert_allclose(table.vectors(chosen)[visible], expected[visible], atol=1e-3)
    assert not table.vectors([-1, len(table) - 1]).any()
    assert table.vectors([]).shape == (0, 24)


@pytest.mark.parametrize(("dram", "hits"), [("1MiB", {"dram": 3, "ssd": 0}), (0, {"dram": 0, "ssd": 3})])
def test_stats_count_blocks_by_tier(table_folder, dram, hits):
    with gramtable.open(table_folder, dram=dram, gpu="0") as table:
        at_first = table.stats()["bytes_read"]
        for _ in range(3):
            table.continuations(0)
        assert table.stats()["hits"] == {"gpu": 0, **hits}
        assert table.stats()["bytes_read"] == at_first + 4096 * hits["ssd"]


def test_prefetch_takes_the_result_of_match(table, naive):
    table.prefetch([-1, 5, 900, len(table) - 1])
    assert list(zip(*table.continuations(900), strict=True)) == naive.top(naive.phrases[900])


def test_closing_one_of_two_leaves_the_other_open(table, table_folder, naive):
    with gramtable.open(table_folder) as second:
        assert second.find(naive.phrases[9]) == 9
    assert table.find(naive.phrases[9]) == 9
    with pytest.raises(gramtable.Error, match="closed"):
        second.find([5])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda table: table.phrase(len(table)), "has no phrase"),
        (lambda table: table.continuations(-1), "has no phrase -1"),
        (lambda table: table.vectors([-2]), "has no phrase -2"),
        (lambda table: table.match("text"), "integer token IDs"),
        (lambda table: table.match([[1, 2]]), "one sequence"),
    ],
)
def test_misuse_is_named(table, misuse, message):
    with pytest.raises(gramtable.Error, match=message):
        misuse(table)


def test_sizes():
    assert [parse_size(size, "dram") for size in (7, "0", "256MiB", "1.5 GB", "4k")] == [7, 0, 1 << 28, 1.5e9, 4000]
    for size in ("lots", -1):
        with pytest.raises(gramtable.Error, match=r"dram=.* is not a size"):
            parse_size(size, "dram")


def test_the_base_install_reads_a_table_and_names_the_extra_for_the_rest(table_folder):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["pyspark", "pyarrow", "torch", "transformers", "tokenizers"]))
import gramtable
from gramtable_pipeline.cli.main import main
path = {str(table_folder)!r}
assert gramtable.open(path).phrase(0).count > 100
assert main(["inspect", path]) == main(["verify", path]) == 0
assert main(["generate", path, "x"]) == main(["build", "--input", path, "--out", path]) == 1
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "gramtable[model]" in run.stderr
    assert "gramtable[build]" in run.stderr
