import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import gramtable
from gramtable_pipeline.cli.main import main
from tests.support import tiny
from tests.support.files import flip_bit, write_jsonl

PLACE = "model.layers.1.ple.ple_embedding.ngram_embedding"


def pack(checkpoint, out, tensor="ngram_embedding", *options):
    assert main(["pack", str(checkpoint), "--tensor", tensor, "--out", str(out), *map(str, options)]) == 0
    return out


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("qwen")
    tiny.causal_model("qwen4_exp_text").save_pretrained(folder, max_shard_size="8MB")
    return tiny.save(folder, tokenizer)


@pytest.fixture(scope="module")
def original(checkpoint):
    return AutoModelForCausalLM.from_pretrained(checkpoint)


@pytest.fixture(scope="module")
def plain(checkpoint, tmp_path_factory):
    return pack(checkpoint, tmp_path_factory.mktemp("rows") / "plain")


@pytest.fixture(scope="module")
def profiled(spark, checkpoint, texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    return pack(checkpoint, folder / "hot", "ngram_embedding", "--profile", write_jsonl(folder / "a.jsonl", texts[4:]))


@pytest.mark.parametrize("budgets", [{"dram": 0}, {"dram": "3MB", "gpu": "100KB"}, {"dram": "1GiB", "gpu": "1GiB"}])
@pytest.mark.parametrize("kind", ["plain", "profiled"])
def test_the_model_is_the_same_with_its_matrix_tiered(checkpoint, original, tokenizer, texts, request, kind, budgets):
    table = request.getfixturevalue(kind)
    model, loading = gramtable.from_pretrained(checkpoint, table, output_loading_info=True, **budgets)
    assert not any(loading.values())
    assert type(model) is type(original)
    assert set(original.state_dict()) - set(model.state_dict()) == {f"{PLACE}.weight"}
    batch = tokenizer([texts[0][:90], "It<|end|>is"], padding=True, padding_side="left", return_tensors="pt")
    assert torch.equal(model(**batch).logits, original(**batch).logits)
    for options in ({}, {"num_beams": 2}):
        ours, theirs = (each.generate(**batch, max_new_tokens=5, **options) for each in (model, original))
        assert torch.equal(ours, theirs)


def test_every_row_is_prefetched_when_the_call_begins(checkpoint, plain):
    model = gramtable.from_pretrained(checkpoint, plain, dram="16MB")
    ids = torch.tensor([[0, 0, 9], [7, 0, 8]])
    model.generate(ids, attention_mask=torch.tensor([[0, 0, 1], [1, 1, 1]]), max_new_tokens=6, num_beams=2)
    stats = model.get_submodule(PLACE).stats()
    assert stats["hits"]["ssd"] == 0
    assert stats["prefetch"]["used"] == stats["prefetch"]["read"] > 200


def test_the_tables_hashing_is_the_models_and_a_profile_keeps_lookups_in_dram(
    original, plain, profiled, tokenizer, texts
):
    ids, shares = torch.tensor(tokenizer("<|end|>".join(texts[:4]))["input_ids"]), []
    expected = original.get_submodule(PLACE.rpartition(".")[0])(ids[None], None)[0]
    for table in (plain, profiled):
        with gramtable.TieredEmbedding(table, dram="3MB") as embedding:
            rows = torch.from_numpy(embedding.hashing.addresses(ids))
            assert torch.equal(torch.stack([embedding(own).flatten() for own in rows]), expected)
            hits = embedding.stats()["hits"]
            shares.append(hits["ssd"] / rows.numel())
            assert sum(embedding.stats()["resident_bytes"].values()) <= 3e6
    assert shares[1] < 0.7 * shares[0]


def test_it_behaves_as_an_embedding(original, profiled):
    matrix, choose = original.get_submodule(PLACE), torch.Generator().manual_seed(0)
    with gramtable.TieredEmbedding(profiled, dram="1MB") as embedding:
        shapes = [(), (0,), (3, 0), (5,), (2, 3, 4), (5000,)] * 2
        batches = [torch.randint(matrix.num_embeddings, shape, generator=choose).int() for shape in shapes]
        with ThreadPoolExecutor(4) as pool:
            assert all(map(torch.equal, pool.map(embedding, batches), map(matrix, batches)))
        with copy.deepcopy(embedding).bfloat16() as twin:
            assert torch.equal(twin(batches[4]), matrix(batches[4]).bfloat16())
        assert (embedding.weight.shape, embedding.weight.dtype) == (matrix.weight.shape, torch.float32)
        for wrong in (-1, matrix.num_embeddings):
            with pytest.raises(IndexError, match=f"no row {wrong}"):
                embedding(torch.tensor([wrong]))
        with pytest.raises(gramtable.Error, match="integers"):
            embedding(torch.ones(1))
    with pytest.raises(gramtable.Error, match="closed"):
        embedding(batches[0])


def test_damage_is_noticed(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "copy")
    flip_bit(next(folder.glob("*/rows-00000.blocks")), 4100)
    with gramtable.TieredEmbedding(folder, dram=0) as embedding, pytest.raises(gramtable.CorruptTable, match="block 1"):
        embedding(torch.arange(100))


def test_two_matrices_in_bfloat16_which_the_checkpoint_no_longer_has(tmp_path):
    settings = {"ple_layer_ids": [1, 2], "ngram_vocab_size_base": 50, "make_ngram_vocab_size_divisible_by": 4096}
    folder = tiny.save(tmp_path / "model", tiny.causal_model("qwen4_exp_text", **settings))
    original = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    tables = [pack(folder, tmp_path / str(n), f"layers.{n}.ple.ple_embedding.ngram_embedding") for n in (1, 0)]
    weights = load_file(folder / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if "ngram_embedding" not in name}
    (folder / "model.safetensors").unlink()
    save_file(kept, folder / "model.safetensors")
    ids = torch.from_numpy(np.arange(40)[None])
    assert torch.equal(
        gramtable.from_pretrained(folder, tables, dtype=torch.bfloat16)(ids).logits, original(ids).logits
    )


def test_a_token_embedding_is_tiered_unless_tied_and_a_wrong_table_is_refused(model, model_folder, plain, tmp_path):
    table, ids = pack(model_folder, tmp_path / "tokens", "embed_tokens"), torch.arange(9)[None]
    assert torch.equal(
        gramtable.from_pretrained(model_folder, table, config=model_folder)(ids).logits, model(ids).logits
    )
    for folder, wrong, message in (
        (model_folder, plain, "no such embedding"),
        (tiny.save(tmp_path / "other", tiny.causal_model(seed=1)), table, "other weights"),
        (tiny.save(tmp_path / "tied", tiny.causal_model(tie_word_embeddings=True)), table, "tied"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            gramtable.from_pretrained(folder, wrong)
