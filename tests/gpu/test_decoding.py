from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from accelerate import dispatch_model
from transformers import AutoModelForCausalLM, CompileConfig, DynamicCache

import gramtable
from tests.support.caches import cache_of, using
from tests.support.processors import own_processor

pytestmark = pytest.mark.gpu
WITH_LOGITS = {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
QUESTION = "Question: When was the lighthouse of Skerrow built?\nAnswer:"


def close(actual, expected, tolerance=5e-3):
    """Where a few candidates hold nearly all of the probability, rounding in the rest moves them by up to 4e-3."""
    torch.testing.assert_close(actual.float().cpu(), expected.float().cpu(), atol=tolerance, rtol=0)


def decode(model, ids, device):
    cache, pieces = DynamicCache(config=model.config), [ids[:, :4], *ids[:, 4:].split(1, dim=1)]
    return torch.cat([model(piece.to(device), **using(cache)).logits for piece in pieces], dim=1)


def generated_logits(model, ids, **options):
    return torch.stack(model.generate(ids.to(model.device), **WITH_LOGITS, **options).logits)


@pytest.mark.parametrize("budgets", [{}, {"dram": 0}, {"dram": 30_000, "gpu": 2000}, {"gpu": "1MiB"}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layer": 0, "prefetch": ("known", "early_exit")},
        {"prefetch": "calibrated_exit"},
        {"methods": ("ngm", gramtable.TFEngram(selection="weighted")), "prefetch": "continuations"},
    ],
    ids=["default", "early exit", "calibrated exit", "injections"],
)
def test_each_method_tier_and_prefetch(folder_with_projection, model, on_device, device, ids, budgets, options):
    bare = model(ids).logits
    with gramtable.open(folder_with_projection, **budgets) as table:
        with gramtable.attach(model, table, **options):
            expected = model(ids).logits
        with gramtable.attach(on_device, table, **options):
            close(decode(on_device, ids, device), expected)
            close(on_device(ids.to(device), logits_to_keep=2).logits, expected[:, -2:])
        assert (table.stats()["hits"]["gpu"] > 0) == ("gpu" in budgets)
    assert (expected - bare).abs().max() > 0.02


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"prompt_lookup_num_tokens": 3}], ids=str)
def test_generation_from_padded_prompts(table, model, on_device, ids, options):
    mask = torch.ones_like(ids)
    mask[1, :9] = 0
    rows, outputs = 1 if "prompt_lookup_num_tokens" in options else 3, []
    for each in (model, on_device):
        inputs = {"input_ids": ids[:rows].to(each.device), "attention_mask": mask[:rows].to(each.device)}
        with gramtable.attach(each, table):
            outputs.append(each.generate(**inputs, max_new_tokens=12, **options).tolist())
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("methods", [None, ("continuations", "recall", "back_off", "drafting")])
def test_recall_and_drafting(stored_folder, model, on_device, tokenizer, methods):
    ids = tokenizer(QUESTION, return_tensors="pt")["input_ids"]
    with gramtable.open(stored_folder / "passage-table") as table:
        with gramtable.attach(model, table):
            expected = model.generate(ids, **WITH_LOGITS)
        with gramtable.attach(on_device, table, methods=methods):
            close(generated_logits(on_device, ids), torch.stack(expected.logits))
    assert "1874" in tokenizer.decode(expected.sequences[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(folder_with_projection, model, on_device, device, ids, dtype, autocast):
    with gramtable.open(folder_with_projection, gpu="1MiB") as table:
        with gramtable.attach(model, table):
            expected = model(ids, labels=ids).loss
        casting = torch.autocast(on_device.device.type, dtype) if autocast else nullcontext()
        with gramtable.attach(on_device if autocast else on_device.to(dtype), table), casting:
            close(on_device(ids.to(device), labels=ids.to(device)).loss, expected, 0.03)


def test_the_same_call_gives_the_same_bits(stored_folder, on_device, device, tokenizer):
    ids = tokenizer([QUESTION] * 8, return_tensors="pt")["input_ids"].to(device)
    with gramtable.open(stored_folder / "passage-table") as table, gramtable.attach(on_device, table):
        first, *others = (on_device(ids).logits for _ in range(20))
    assert all(torch.equal(first, other) for other in others)


def test_gradients(table, model, on_device, ids):
    for each in (model, on_device):
        with gramtable.attach(each, table), torch.enable_grad():
            each(ids.to(each.device), labels=ids.to(each.device)).loss.backward()
    close(on_device.lm_head.weight.grad, model.lm_head.weight.grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_logits_processor(stored_folder, model, device, tokenizer, dtype):
    ids = tokenizer([QUESTION] * 2, return_tensors="pt")["input_ids"]
    logits = model(ids).logits[:, -1].to(dtype)
    with gramtable.open(stored_folder / "passage-table") as table:
        process = own_processor(table)
        result = process(ids.to(device), logits.to(device))
        close(result, process(ids, logits), 5e-3 if dtype == torch.float32 else 0.13)
    assert (result.device.type, result.dtype) == (torch.device(device).type, dtype)


@pytest.mark.parametrize("options", [{}, {"layer": 0}], ids=str)
def test_a_compiled_model_gains_and_loses_the_memory(folder_with_projection, model, on_device, ids, options):
    compiled = {"cache_implementation": "static", "compile_config": CompileConfig()}
    compiled["compile_config"]._compile_all_devices = True
    close(generated_logits(on_device, ids, **compiled), bare := generated_logits(model, ids))
    with (
        gramtable.open(folder_with_projection, gpu=2000) as table,
        gramtable.attach(model, table, **options),
        gramtable.attach(on_device, table, **options),
    ):
        for _ in range(2):  # the second replays CUDA graphs
            close(generated_logits(on_device, ids, **compiled), generated_logits(model, ids))
    close(generated_logits(on_device, ids, **compiled), bare)


@pytest.mark.parametrize("elsewhere", ["lm_head", "model.norm", "model.embed_tokens"])
@pytest.mark.parametrize("offloaded", [False, True])
def test_a_model_that_is_spread_over_devices(
    folder_with_projection, model, model_folder, device, ids, elsewhere, offloaded
):
    """The CPU stands in for a second GPU, or else holds a part that is offloaded."""
    parts = ("model.embed_tokens", "model.rotary_emb", "model.layers", "model.norm", "lm_head")
    places = dict.fromkeys(parts, device) | {elsewhere: "cpu"}
    spread = AutoModelForCausalLM.from_pretrained(model_folder)
    spread = dispatch_model(spread, places, main_device=device if offloaded else "cpu")
    options = {"methods": ("continuations", "vectors", "ngm"), "prefetch": ("known", "calibrated_exit")}
    with (
        gramtable.open(folder_with_projection, dram=30_000, gpu=2000) as table,
        gramtable.attach(model, table, **options),
        gramtable.attach(spread, table, **options),
    ):
        close(decode(spread, ids, device), model(ids).logits)


def test_threads_with_their_own_streams_share_a_tier(folder_with_projection, model, on_device, device, ids):
    streams = torch.get_device_module(device)

    @torch.no_grad()
    def run(row):
        with streams.stream(streams.Stream()):
            return decode(on_device, ids[row % 3][None], device).cpu()

    with (
        gramtable.open(folder_with_projection, dram=30_000, gpu=1000) as table,
        gramtable.attach(model, table),
        gramtable.attach(on_device, table),
        ThreadPoolExecutor(4) as pool,
    ):
        close(torch.cat(list(pool.map(run, range(12)))), model(ids.repeat(4, 1)).logits)


@pytest.mark.parametrize(
    ("gpu", "options", "expected"),
    [(0, {}, 1), (2000, {}, 1), (0, {"methods": ("ngm", "tf_engram")}, 1), (0, {"prefetch": "early_exit"}, 2)],
)
def test_a_step_waits_only_for_its_tokens(
    folder_with_projection, on_device, device, ids, count_waits, gpu, options, expected
):
    ids = ids.to(device)
    with (
        gramtable.open(folder_with_projection, dram=30_000, gpu=gpu) as table,
        gramtable.attach(on_device, table, **options),
    ):
        cache = cache_of(on_device(ids[:, :8]))  # which also makes the copies that are made once
        with count_waits() as waits:
            on_device(ids[:, 8:9], **using(cache))
    assert len(waits) == expected, waits
