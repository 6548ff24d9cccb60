import copy
import gc
import math
import weakref

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

import gramtable
from gramtable_pipeline.calibration.text import held_out_text
from gramtable_pipeline.calibration.windows import split_windows
from tests.support import tiny
from tests.support.caches import cache_of, using
from tests.support.checking import losses_on_new_tokens

uncalibrated = pytest.mark.filterwarnings("ignore:.*is not calibrated")


@pytest.fixture
def table(folder_with_projection):
    with gramtable.open(folder_with_projection) as opened:
        yield opened


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def greedy_without_a_cache(model, ids, steps):
    for _ in range(steps):
        ids = torch.column_stack([ids, model(ids, use_cache=False).logits[:, -1].argmax(-1)])
    return ids


def test_calibration_predicts_what_attaching_does(model, table):
    reader = table.reader
    _, windows = split_windows(held_out_text(reader, 32_768), 256, 32_768)
    with gramtable.attach(model, table):
        losses = torch.cat([losses_on_new_tokens(model, window) for window in windows])
    expected = reader.generation.calibrations()[0].figures["memory_perplexity"]
    assert math.exp(losses.mean()) == pytest.approx(expected, rel=1e-4)


@uncalibrated
def test_with_no_calibration_unmatched_positions_are_left_alone(table, tokenizer, ids):
    model = tiny.causal_model(seed=3)
    ids[:, 5] = 1
    bare = model(ids).logits
    with gramtable.attach(model, table, tokenizer=tokenizer):
        lifted = model(ids).logits
    assert torch.equal(lifted[:, 5], bare[:, 5])
    assert not torch.allclose(lifted[:, 4], bare[:, 4])


def test_logits_depend_on_no_later_token_and_no_other_row(model, table, ids):
    with gramtable.attach(model, table):
        whole = model(ids).logits
        for length in (1, 2, 9):
            close(model(ids[1:2, :length]).logits, whole[1:2, :length])


def test_no_phrase_crosses_packed_documents(model, table, ids):
    positions = torch.cat([torch.arange(10), torch.arange(14)])[None]
    with gramtable.attach(model, table):
        close(model(ids[:1], position_ids=positions, use_cache=False).logits[:, 10:], model(ids[:1, 10:]).logits)


def test_continuing_unseen_tokens_is_warned_of(model, table, ids):
    cache = cache_of(model(ids[:, :10]))
    with gramtable.attach(model, table), pytest.warns(UserWarning, match="has not seen"):
        model(ids[:, 10:], **using(cache))


def test_an_attached_model_refuses_to_be_copied(model, table):
    with gramtable.attach(model, table), pytest.raises(gramtable.Error, match="Detach it first"):
        copy.deepcopy(model)


def test_every_way_of_calling_agrees(model, table, ids):
    some = torch.tensor([2, 7])
    with gramtable.attach(model, table):
        whole = model(input_ids=ids).logits
        close(model.forward(ids, torch.ones_like(ids)).logits, whole)
        close(model(ids, return_dict=False)[0], whole)
        close(model(ids, logits_to_keep=3).logits, whole[:, -3:])
        close(model(ids, logits_to_keep=some).logits, whole[:, some])
        close(model(ids, logits_to_keep=some.expand(3, 2)).logits, whole[:, some])
        close(model(ids, logits_to_keep=ids % 2 == 0).logits, whole[ids % 2 == 0])


def test_the_loss_is_that_with_the_memory(model, table, ids):
    labels = ids.masked_fill(ids % 5 == 0, -100)
    bare = model(ids, labels=labels).loss
    with gramtable.attach(model, table), torch.enable_grad():
        output = model(ids, labels=labels)
        output.loss.backward()
        close(model(ids, labels=labels, return_dict=False)[0], output.loss)
    close(output.loss, torch.nn.functional.cross_entropy(output.logits[:, :-1].transpose(1, 2), labels[:, 1:]))
    assert output.loss < bare - 1
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@uncalibrated
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3", "gemma2", "mamba2"])
def test_greedy_decoding_equals_decoding_without_a_cache(table, tokenizer, ids, architecture):
    model = tiny.causal_model(architecture)
    with gramtable.attach(model, table, tokenizer=tokenizer):
        output = model.generate(
            ids, max_new_tokens=8, output_logits=True, return_dict_in_generate=True, eos_token_id=None
        )
        close(torch.stack(output.logits, 1), model(output.sequences[:, :-1], use_cache=False).logits[:, -8:])


@pytest.mark.parametrize(
    "options", [{}, {"use_cache": False}, {"cache_implementation": "static"}, {"prompt_lookup_num_tokens": 4}]
)
def test_greedy_decoding_in_every_mode(model, table, ids, options):
    prompt = torch.column_stack([ids[:1], ids[:1, :4]])
    bare = model.generate(prompt, max_new_tokens=12)
    with gramtable.attach(model, table):
        output = model.generate(prompt, max_new_tokens=12, **options)
        assert torch.equal(output, greedy_without_a_cache(model, prompt, 12))
    assert not torch.equal(output, bare)


@pytest.mark.parametrize("options", [{"num_beams": 4}, {"do_sample": True}, {"do_sample": True, "num_beams": 3}])
def test_beams_and_samples_equal_those_made_without_a_cache(model, table, ids, options):
    def generate(use_cache):
        torch.manual_seed(0)
        return model.generate(ids, max_new_tokens=12, num_return_sequences=2, use_cache=use_cache, **options)

    with gramtable.attach(model, table):
        assert torch.equal(generate(True), generate(False))


@pytest.mark.parametrize("options", [{}, {"cache_implementation": "static"}])
def test_left_padding_is_not_text(model, table, naive, ids, options):
    # The padding is a real token that would extend a phrase.
    padding, last = next(phrase for phrase in naive.phrases if len(phrase) == 2)
    batch = torch.stack([torch.tensor([padding] * 23 + [last]), ids[0]])
    mask = torch.tensor([[0] * 23 + [1], [1] * 24])
    asked = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    with gramtable.attach(model, table):
        together = torch.stack(model.generate(batch, attention_mask=mask, **asked, **options).logits)
        close(together[:, :1], torch.stack(model.generate(torch.tensor([[last]]), **asked).logits))
        close(together[:, 1:], torch.stack(model.generate(ids[:1], **asked).logits))


def test_a_chat_template(model, table, tokenizer):
    messages = [{"role": "user", "content": "Return the message"}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with gramtable.attach(model, table):
        output = model.generate(**inputs, max_new_tokens=6)
        assert torch.equal(output, greedy_without_a_cache(model, inputs["input_ids"], 6))


def test_a_hand_written_loop_may_interleave_copy_reorder_and_crop_caches(model, table, ids):
    with gramtable.attach(model, table):
        whole = model(ids).logits
        cache, other = cache_of(model(ids[:, :6])), cache_of(model(ids[1:, :3]))
        for step in range(6, 10):
            close(model(ids[:, step : step + 1], **using(cache)).logits[:, 0], whole[:, step])
            close(model(ids[1:, step - 3 : step - 2], **using(other)).logits[:, 0], whole[1:, step - 3])
        copied, rows = copy.deepcopy(cache), torch.tensor([2, 2, 0])
        copied.reorder_cache(rows)
        copied.crop(-3)
        close(model(ids[rows, 7:12], **using(copied)).logits, whole[rows, 7:12])
        cache.batch_repeat_interleave(2)
        cache.batch_select_indices(torch.tensor([5, 1]))
        close(model(ids[[2, 0], 10:12], **using(cache)).logits, whole[[2, 0], 10:12])


@uncalibrated
def test_a_recurrent_state_may_be_rolled_back(table, tokenizer, ids):
    model, prompt = tiny.causal_model("mamba2"), torch.column_stack([ids[:1], ids[:1, :4]])
    with gramtable.attach(model, table, tokenizer=tokenizer):
        output = model.generate(prompt, max_new_tokens=12, prompt_lookup_num_tokens=4)
        assert torch.equal(output, greedy_without_a_cache(model, prompt, 12))


def test_a_cache_is_freed_without_the_garbage_collector(model, table, ids):
    gc.disable()
    try:
        with gramtable.attach(model, table):
            cache = weakref.ref(cache_of(model(ids)))
        assert cache() is None
    finally:
        gc.enable()


def test_leaving_the_block_restores_the_model_even_after_an_error(model, table, ids):
    attributes, before = set(vars(model)), model(ids).logits
    with pytest.raises(gramtable.Error, match="inputs_embeds"), gramtable.attach(model, table):
        model(inputs_embeds=torch.zeros(1, 2, 32))
    assert set(vars(model)) == attributes
    assert not any("forward" in vars(module) for module in model.modules())
    assert torch.equal(model(ids).logits, before)


@pytest.mark.filterwarnings("error")
def test_a_calibration_holds_in_another_precision(model_folder, table, ids):
    model = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.bfloat16)
    bare = model(ids, labels=ids).loss
    with gramtable.attach(model, table):
        output = model(ids, labels=ids)
    assert output.logits.dtype == torch.bfloat16
    assert output.loss < bare - 1


def test_a_variant_with_added_tokens_is_served_and_told_to_calibrate(table, tokenizer, tmp_path):
    extended = copy.deepcopy(tokenizer)
    extended.add_special_tokens({"extra_special_tokens": ["<|tool|>"]})
    folder = tiny.save(tmp_path, tiny.causal_model(seed=5, vocab_size=640), extended)
    model = AutoModelForCausalLM.from_pretrained(folder)
    with pytest.warns(UserWarning, match="gramtable calibrate"), gramtable.attach(model, table):
        assert model(torch.tensor([[600, 7]])).logits.isfinite().all()


def test_another_tokenizer_is_refused_by_name(table, texts, model_folder, tmp_path):
    folder = tiny.save(tmp_path / "stranger", tiny.causal_model(), tiny.tokenizer(texts[:40]))
    model = AutoModelForCausalLM.from_pretrained(folder)
    with pytest.raises(gramtable.Error, match=f"stranger' has another tokenizer than '{model_folder}'"):
        gramtable.attach(model, table)
    assert "forward" not in vars(model)


def test_other_misuse_is_refused(model, table, model_folder):
    with gramtable.attach(model, table), pytest.raises(gramtable.Error, match="already has a table"):
        gramtable.attach(model, table)
    with pytest.raises(gramtable.Error, match="not a causal language model"):
        gramtable.attach(AutoModel.from_pretrained(model_folder), table)
    with pytest.raises(gramtable.Error, match="another tokenizer"):
        gramtable.attach(tiny.causal_model(vocab_size=100), table)
