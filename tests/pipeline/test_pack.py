import json
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import gramtable
from gramtable.rows.loading import _check_same_matrix
from gramtable_pipeline.rows import layout
from gramtable_pipeline.rows.addressing import assumed_hashing
from gramtable_pipeline.rows.checkpoint import Checkpoint
from gramtable_pipeline.rows.matrix import StoredMatrix
from gramtable_pipeline.writing import shards
from tests.support.files import cut, table_contents, write_jsonl
from tests.support.naive import passages_of
from tests.support.naive_hashing import naive_addresses, naive_ngram

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "_LEAST_ROW_BYTES", 1 << 15)
    monkeypatch.setattr(layout, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(layout, "_BUCKET_BYTES", 9_000)


def any_bits(dtype, rows, dim):
    """NaNs and subnormals among them."""
    bits = np.random.default_rng(rows).integers(256, size=(rows, dim * dtype.itemsize), dtype=np.uint8)
    return torch.from_numpy(bits).view(dtype)


def save(folder, tensors, files=1):
    folder.mkdir(exist_ok=True)
    for file in range(files):
        own = {name: tensors[name].contiguous().clone() for name in sorted(tensors)[file::files]}
        save_file(own, folder / f"model-{file}.safetensors")
    return folder


def split(matrix, parts, module="m.emb"):
    return {f"{module}.shard_{n}.weight": part for n, part in enumerate(matrix.tensor_split(parts))}


def all_rows(table):
    with gramtable.TieredEmbedding(table, dram="64KiB") as embedding:
        return embedding(torch.arange(embedding.num_embeddings))


@pytest.mark.parametrize(("parts", "dim"), [(0, 7), (13, 160), (2, 1500)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, E4M3, E5M2])
def test_rows_are_packed_bit_for_bit(cli, tmp_path, dtype, parts, dim):
    matrix = any_bits(dtype, 333, dim)
    tensors = split(matrix, parts) if parts else {"m.emb.weight": matrix}
    folder = save(tmp_path / "model", tensors | {"m.other.weight": torch.ones(5, 5)}, files=3 if parts else 1)
    source = folder if parts else folder / "model-0.safetensors"
    assert (
        json.loads(cli("pack", source, "--tensor", "emb.weight", "--out", tmp_path / "t", "--json").out)["entries"]
        == 333
    )
    expected = matrix if dtype.itemsize > 1 else matrix.float()
    assert torch.equal(all_rows(tmp_path / "t").view(torch.uint8), expected.view(torch.uint8))
    assert "is whole" in cli("verify", tmp_path / "t").out


@pytest.mark.parametrize(
    ("name", "shape", "block", "dtype"),
    [
        ("weight_scale", (), (300, 160), torch.float32),
        ("weight_scale", (1,), (300, 160), torch.bfloat16),
        ("weight_scale", (300,), (1, 160), torch.float16),
        ("scale", (300, 5), (1, 32), torch.float8_e8m0fnu),
        ("weight_scale_inv", (3, 2), (128, 128), torch.float32),
    ],
)
@pytest.mark.parametrize("parts", [0, 7])
def test_fp8_comes_with_its_scales(cli, tmp_path, name, shape, block, dtype, parts):
    torch.manual_seed(0)
    matrix, scales = torch.randn(300, 160).to(E4M3), (torch.rand(shape) + 0.1).to(dtype)
    tensors = split(matrix, parts) if parts else {"m.emb.weight": matrix}
    folder = save(tmp_path / "m", tensors | {f"m.emb.{name}": scales})
    if block == (128, 128):
        (folder / "config.json").write_text('{"quantization_config": {"weight_block_size": [128, 128]}}')
    cli("pack", folder, "--tensor", "m.emb", "--out", tmp_path / "t")
    spread = scales.float().view((*shape, 1, 1)[:2]).repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    assert torch.equal(all_rows(tmp_path / "t"), matrix.float() * spread[:300, :160])
    with gramtable.TieredEmbedding(tmp_path / "t") as embedding:
        _check_same_matrix(folder, embedding)
        for changed in ({f"m.emb.{name}": (scales.float() * 2).to(dtype)}, {max(tensors): ONES}):
            with pytest.raises(gramtable.Error, match="other weights"):
                _check_same_matrix(save(tmp_path / "changed", changed), embedding)


def test_each_part_may_have_its_own_scale_and_any_name(cli, tmp_path):
    parts = [torch.randn(9, 8).to(E4M3) for _ in range(11)]
    tensors = {f"emb.{n}.weight": part for n, part in enumerate(parts)}
    tensors |= {f"emb.{n}.weight_scale": torch.tensor([n + 1.0]) for n in range(11)}
    cli("pack", save(tmp_path / "m", tensors, files=2), "--tensor", "emb.*.weight", "--out", tmp_path / "t")
    assert torch.equal(all_rows(tmp_path / "t"), torch.cat([part.float() * (n + 1) for n, part in enumerate(parts)]))


def test_memory_does_not_grow_with_the_matrix(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_LEAST_ROW_BYTES", 1 << 30)
    folder = save(tmp_path / "m", {"emb.weight": torch.zeros(40_000, 160)})
    tracemalloc.start()
    cli("pack", folder, "--tensor", "emb", "--out", tmp_path / "t")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 640 / 5


ONES = torch.ones(6, 4)


@pytest.mark.parametrize(
    ("tensors", "name", "message"),
    [
        ({"a.weight": ONES}, "b", "no matrices named 'b'. The largest are:\n  a (6 by 4)"),
        ({"a.e.weight": ONES, "b.e.weight": ONES}, "e", "2 matrices named 'e'"),
        ({"a.shard_0.weight": ONES, "a.shard_2.weight": ONES}, "a", "lacks others"),
        ({f"l.7.a.{n}.weight": ONES for n in (0, 1, 3)}, "l.7.a.*.weight", "lacks others"),
        ({"a.weight": torch.ones(6, 160).to(E4M3), "a.scale": torch.ones(1, 2)}, "a", "blocks of 80 and of 128"),
        ({"a.shard_0.weight": ONES, "a.shard_1.weight": ONES.half()}, "a", "not one matrix"),
        ({"a.weight": ONES.long()}, "a", "a is I64"),
        ({"a.weight": ONES[:0]}, "a", "0 by 4"),
        ({"a.weight": ONES[0]}, "a", "two dimensions"),
        ({"a.weight": ONES.to(E4M3), "a.weight_scale": torch.ones(4)}, "a", "doesn't divide"),
        ({"a.weight": ONES.to(E4M3), "a.odd_scales": torch.ones(1)}, "a", "Can't tell"),
    ],
)
def test_a_matrix_that_cant_be_packed_is_explained(cli, tmp_path, tensors, name, message):
    assert (
        message in cli("pack", save(tmp_path / "m", tensors), "--tensor", name, "--out", tmp_path / "t", status=1).err
    )
    assert not (tmp_path / "t").exists()


def test_a_broken_checkpoint_is_explained_and_leaves_the_table_alone(cli, tmp_path, table_copy):
    folder, out = save(tmp_path / "m", {"a.weight": ONES}), tmp_path / "t"
    file, arguments = folder / "model-0.safetensors", ("pack", folder, "--tensor", "a", "--out")
    cli(*arguments, out)
    before = table_contents(out)
    assert "is a table of phrases" in cli(*arguments, table_copy, status=1).err
    with pytest.raises(gramtable.Error, match=r"gramtable\.TieredEmbedding"):
        gramtable.open(out)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a.weight": file.name, "a.weight_scale": "other.safetensors"}}))
    assert "lacks others" in cli("pack", file, *arguments[2:], out, status=1).err
    index.unlink()
    for size, message in ((file.stat().st_size - 1, "ends before a.weight"), (20, "not a safetensors file")):
        cut(file, size)
        assert message in cli(*arguments, out, status=1).err
    index.write_text('{"weight_map": {"a.weight": "gone.safetensors"}}')
    assert "gone.safetensors is missing" in cli(*arguments, out, status=1).err
    assert table_contents(out) == before


@pytest.mark.long
def test_a_profile_agrees_with_naive_counting(cli, spark, tmp_path, texts, tokenizer, model_folder):
    hashing = gramtable.engram_hashings(tokenizer, 900)[0]
    hashing = replace(hashing, multipliers=(3, 5, 7))  # so poor that some n-grams are twins
    (tmp_path / "hashing.json").write_text(hashing.to_json())
    matrix, corpus = any_bits(torch.float16, hashing.rows + 5, 12), write_jsonl(tmp_path / "text.jsonl", texts[:8])
    arguments = ("pack", save(tmp_path / "m", split(matrix, 3)), "--tensor", "emb", "--out", tmp_path / "t")
    assert "--model" in cli(*arguments, "--profile", corpus, status=1).err
    arguments += ("--profile", corpus, "--model", model_folder, "--hashing", tmp_path / "hashing.json")
    profile = json.loads(cli(*arguments, "--hot-share", 0.2, "--json").out)["counts"]["profile"]

    counts, ngrams = Counter(), {2: {}, 3: {}}
    for passage in passages_of(tokenizer, texts[:8]):
        for place, rows in enumerate(naive_addresses(hashing, passage)):
            counts.update(rows)
            for order, own in ((2, rows[:8]), (3, rows[8:])):
                ngrams[order][naive_ngram(hashing, passage, place, order)] = tuple(own)
    for order, addresses in ngrams.items():
        users, alike = Counter(row for rows in addresses.values() for row in rows), Counter(addresses.values())
        collides = np.array([[users[row] > 1 for row in rows] for rows in addresses.values()])
        expected = {
            "ngrams": len(addresses),
            "in_one_head": collides.mean(),
            "in_any_head": collides.any(1).mean(),
            "in_all_heads": collides.all(1).mean(),
            "indistinguishable": np.mean([alike[rows] > 1 for rows in addresses.values()]),
        }
        assert min(expected.values()) > 0
        assert profile["collisions"][str(order)] == pytest.approx(expected)
    with gramtable.TieredEmbedding(tmp_path / "t") as embedding:
        assert embedding.hashing == hashing
        hot = np.argsort(embedding.reader.slots(np.arange(len(matrix))))[: len(matrix) // 5]
    assert [counts[row] for row in hot] == sorted(counts.values(), reverse=True)[: len(hot)]
    assert torch.equal(all_rows(tmp_path / "t").view(torch.uint8), matrix.view(torch.uint8))
    again = cli(*arguments, "--hot-share", 0.2)
    assert again.err.count("reused") == 6
    assert "collide in a given head" in again.out


def test_an_unexplained_matrix_is_taken_for_a_token_embedding_or_for_engrams(tmp_path, tokenizer):
    checkpoint = Checkpoint(save(tmp_path / "m", {"tokens": torch.ones(640, 1), "hashed": torch.ones(50_000, 1)}))
    plain = assumed_hashing(StoredMatrix(checkpoint, "tokens"), tokenizer.backend_tokenizer)
    assert plain.addresses([5, 599]).tolist() == [[5], [599]]
    with pytest.warns(UserWarning, match="--hashing"):
        assert 49_500 < assumed_hashing(StoredMatrix(checkpoint, "hashed"), tokenizer.backend_tokenizer).rows <= 50_000
