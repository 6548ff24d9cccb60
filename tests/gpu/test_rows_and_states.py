from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import gramtable
from tests.support import tiny

pytestmark = pytest.mark.gpu
FP8_ROWS = Path(__file__).parents[1] / "fixtures/version-1-kinds/rows"
QUESTION = list(range(300, 316))


@pytest.mark.parametrize("gpu", [0, 2000, "1MiB"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows(device, gpu, dtype):
    batches = torch.randint(622, (20, 3, 50), generator=torch.Generator().manual_seed(0))
    with gramtable.TieredEmbedding(FP8_ROWS) as plain, gramtable.TieredEmbedding(FP8_ROWS, dram=0, gpu=gpu) as tiered:
        found = [tiered.to(device, dtype)(batch.to(device)) for batch in batches]
        assert torch.equal(torch.stack(found).cpu(), plain.to(dtype)(batches))


@pytest.mark.parametrize("gpu", [0, 2000])
def test_rows_wait_only_for_their_ids(device, count_waits, gpu):
    ids = torch.arange(0, 600, 7, device=device)
    with gramtable.TieredEmbedding(FP8_ROWS, gpu=gpu) as embedding:
        embedding(ids)
        with count_waits() as waits:
            embedding(ids + 1)
    assert len(waits) == 1, waits


@pytest.mark.parametrize("gpu", [0, "100KB"])
def test_a_model_with_a_tiered_matrix(cli, tmp_path, device, gpu):
    original = tiny.causal_model("qwen4_exp_text")
    cli("pack", tiny.save(tmp_path / "model", original), "--tensor", "ngram_embedding", "--out", tmp_path / "rows")
    model = gramtable.from_pretrained(tmp_path / "model", tmp_path / "rows", gpu=gpu, device_map=device)
    ids = torch.tensor([QUESTION])
    torch.testing.assert_close(model(ids.to(device)).logits.cpu(), original(ids).logits, atol=1e-3, rtol=0)
    assert (
        model.generate(ids.to(device), max_new_tokens=5).tolist() == original.generate(ids, max_new_tokens=5).tolist()
    )


@pytest.mark.parametrize("name", ["mamba", "mamba2"])
def test_states(state_tables, mamba_folders, encoder_folder, device, tmp_path, name):
    results = []
    for number, place in enumerate(("cpu", device)):
        model = AutoModelForCausalLM.from_pretrained(mamba_folders[name]).to(place)
        with (
            gramtable.StateMemory(state_tables[name]) as memory,
            gramtable.ConversationMemory(tmp_path / str(number), model, encoder=str(encoder_folder)) as history,
        ):
            history.add("The keys are in the car.")
            found = [memory.search("header"), history.open("Where are the keys?")]
            logits = [memory.logits(model, QUESTION, chunks).cpu() for chunks in found]
            results.append([*logits, memory.generate(model, QUESTION, found[0], max_new_tokens=6).cpu()])
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("int8", 0.02)])
def test_keys_and_values(model, on_device, encoder_folder, tmp_path, dtype, tolerance):
    results = []
    for number, each in enumerate((model, on_device)):
        with gramtable.ConversationMemory(
            tmp_path / str(number), each, encoder=str(encoder_folder), dtype=dtype
        ) as history:
            history.add("The keys are in the car.")
            results.append(history.logits(each, QUESTION, history.open("Where are the keys?")).cpu())
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)
