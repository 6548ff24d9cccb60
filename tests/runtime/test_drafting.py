from collections import Counter
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import DynamicCache, GenerationConfig, SynthIDTextWatermarkingConfig

import gramtable
from gramtable.decoding.calibrations import calibrated_table
from gramtable.decoding.drafter import MOST_DRAFTED, Drafter, Drafts, _longest_match
from gramtable.decoding.pacing import Pacer
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*is not calibrated")


def counted(model, *args, **options):
    """The output, and the number of steps that it took."""
    steps = []
    with model.register_forward_hook(lambda *_: steps.append(1)):
        return model.generate(*args, **options), len(steps)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3", "mamba2"])
@pytest.mark.parametrize("memory", [("continuations", "vectors", "back_off"), ("ngm",), ()])
def test_greedy_output_is_that_of_undrafted_decoding(table, tokenizer, ids, architecture, memory):
    model = tiny.causal_model(architecture)
    for prompt in ids.split(1):
        with gramtable.attach(model, table, tokenizer=tokenizer, methods=(*memory, "drafting")):
            drafted = model.generate(prompt, max_new_tokens=20)
        if memory:
            with gramtable.attach(model, table, tokenizer=tokenizer, methods=memory):
                assert torch.equal(drafted, model.generate(prompt, max_new_tokens=20))
        else:
            assert torch.equal(drafted, model.generate(prompt, max_new_tokens=20))


def test_rounding_does_not_choose_among_equal_counts_of_an_uncalibrated_table(table, tokenizer, texts):
    model, outputs = tiny.causal_model("gpt2"), []
    prompts = [torch.tensor([tokenizer(text)["input_ids"][:24]]) for text in texts if len(text) > 200][:16]
    for methods in ("continuations", ("continuations", "drafting")):
        with gramtable.attach(model, table, tokenizer=tokenizer, methods=methods):
            outputs.append([model.generate(prompt, max_new_tokens=30).tolist() for prompt in prompts])
    assert outputs[0] == outputs[1]


def test_drafts_save_steps_and_stop_where_decoding_would(model, table, ids):
    attributes = set(vars(model))
    with gramtable.attach(model, table, methods=("continuations", "drafting")):
        output, steps = counted(model, ids[:1], max_new_tokens=30)
        assert steps < 25
        for length in range(1, 8):
            assert torch.equal(model.generate(input_ids=ids[:1], max_new_tokens=length), output[:, : 24 + length])
        stopped = model.generate(ids[:1], max_new_tokens=30, eos_token_id=int(output[0, 30]))
    assert stopped.shape[1] == 25 + output[0, 24:].tolist().index(output[0, 30])
    assert set(vars(model)) == attributes


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (2, {}),
        (1, {"num_beams": 2}),
        (1, {"use_cache": False}),
        (1, {"cache_implementation": "static"}),
        (1, {"past_key_values": DynamicCache()}),
        (1, {"prefix_allowed_tokens_fn": lambda *_: list(range(tiny.VOCAB_SIZE))}),
        (1, {"watermarking_config": SynthIDTextWatermarkingConfig(keys=[1, 2], ngram_len=3)}),
        (1, {"generation_config": GenerationConfig(num_return_sequences=2, do_sample=True)}),
    ],
)
def test_a_call_that_cant_be_drafted_runs_as_usual(model, table, ids, rows, options):
    with gramtable.attach(model, table, methods=("continuations", "drafting")):
        assert counted(model, ids[:rows], max_new_tokens=12, **options)[1] == 12


def test_sampling_keeps_its_distribution_and_its_seed(model, table, ids):
    """The table knows the prompt, so tokens are drafted. Their exact distribution is worked out without drafts."""
    prompt, runs = ids[:1], 200
    options = {"do_sample": True, "top_k": 3, "temperature": 3.0, "max_new_tokens": 3, "eos_token_id": None}
    expected = {(): 1.0}
    with gramtable.attach(model, table):
        for _ in range(2):
            tops = {start: model(torch.tensor([[*prompt[0], *start]])).logits[0, -1].topk(3) for start in expected}
            expected = {
                (*start, token): expected[start] * share
                for start, top in tops.items()
                for token, share in zip(top.indices.tolist(), (top.values / 3).softmax(0).tolist(), strict=True)
            }
    with gramtable.attach(model, table, methods=("continuations", "vectors", "back_off", "drafting")):
        torch.manual_seed(0)
        outputs, steps = zip(*(counted(model, prompt, **options) for _ in range(runs)), strict=True)
        torch.manual_seed(0)
        assert all(torch.equal(model.generate(prompt, **options), output) for output in outputs[:10])
    seen, shares = Counter(tuple(output[0, -3:-1].tolist()) for output in outputs), np.array(list(expected.values()))
    assert seen.keys() <= expected.keys()
    assert chisquare([seen[pair] for pair in expected], runs * shares / shares.sum()).pvalue > 0.001
    assert {1, 2, 3} == set(steps)


def test_a_quotation_is_drafted_from_its_passage_in_a_few_steps(model, stored_folder, tokenizer, texts):
    tokens = tokenizer(next(text for text in texts if "a dictionary as its arguments" in text))["input_ids"][:90]
    with (
        gramtable.open(stored_folder / "passage-table") as table,
        gramtable.attach(model, table, methods=("recall", "drafting")),
    ):
        output, steps = counted(model, torch.tensor([tokens[:30]]), max_new_tokens=60)
    assert output[0].tolist() == tokens
    assert steps <= 3


def test_the_longest_match_is_that_of_a_plain_search():
    random = np.random.default_rng(0)
    for _ in range(200):
        tokens = random.integers(random.integers(1, 4), size=random.integers(0, 80)).tolist()
        matches = [
            (length, end)
            for end in range(len(tokens))
            for length in range(1, min(end, 32) + 1)
            if tokens[end - length : end] == tokens[-length:]
        ]
        length, end = max(matches, default=(0, None))
        assert _longest_match(np.array(tokens, np.int64)) == (length, tokens[end] if length else -1)


@pytest.fixture
def prompt_drafter(table):
    """Has no trust in the table, so it drafts from the text alone."""
    return Drafter(calibrated_table(table.reader, None, tiny.VOCAB_SIZE, [], (), strength=0))


def test_a_longer_match_in_the_prompt_gets_a_longer_draft(prompt_drafter):
    text, lengths = np.arange(100, 200), []
    for matched in (0, 1, 4, 12, 32):
        drafted = Drafts(prompt_drafter, Pacer(0.2, 0.05))(np.r_[text, 7, text[:matched]], MOST_DRAFTED)
        assert drafted == text[matched:][: len(drafted)].tolist()
        lengths.append(len(drafted))
    assert lengths[0] == lengths[1] == 0 < lengths[2] < lengths[3] < lengths[4]
    assert [token for token, _ in islice(prompt_drafter.guesses(np.r_[1, 2, 3, 9, 2, 4, 1, 2]), 1)] == [3]


def test_guesses_that_keep_failing_end_the_drafts(prompt_drafter):
    drafts, text, lengths = Drafts(prompt_drafter, Pacer(0.2, 0.05)), [1, 2, 3, 4, 99], []
    for stranger in range(100, 140):
        lengths.append(len(drafts(np.array(text := [*text, 1, 2, 3, 4]), MOST_DRAFTED)))
        text.append(stranger)
    assert lengths[0] > 0 == lengths[-1]


def test_the_pacer_learns_what_each_length_costs():
    pacer, chances = Pacer(0.1, 0.01), [0.6, 0.4, 0.2, 0.1]
    assert pacer.best_length(chances) == 4
    for drafted, seconds in ((0, 1.0), (4, 2.2), (4, 50.0), (3, 2.1)):
        pacer.record(drafted, seconds)
    assert pacer.best_length(chances) == 2
    assert pacer.best_length([0.1]) == pacer.best_length([]) == 0
    for _ in range(2000):
        pacer.record(0, 1.0)
    assert pacer.best_length(chances) == 4


def test_a_streamer_gets_one_token_at_a_time(model, table, ids):
    streamer = Mock()
    with gramtable.attach(model, table, methods=("continuations", "drafting")):
        output, steps = counted(model, ids[:1], max_new_tokens=20, streamer=streamer)
    assert [call.args[0].tolist() for call in streamer.put.mock_calls] == [
        ids[:1].tolist(),
        *output[0, 24:, None].tolist(),
    ]
    assert (steps < 20, streamer.end.call_count) == (True, 1)
