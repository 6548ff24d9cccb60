"""Each method against its formula, written out position by position."""

import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, DynamicCache

import gramtable
from gramtable.output import progress
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.config import CalibrateConfig
from tests.support import tiny
from tests.support.caches import using
from tests.support.naive_step import trust_in
from tests.support.processors import own_processor

EVERYTHING = ("continuations", "vectors", "back_off", "ngm", gramtable.TFEngram(selection="weighted"), "drafting")


@pytest.fixture
def table(folder_with_projection):
    with gramtable.open(folder_with_projection) as opened:
        yield opened


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def vectors_at(table, naive, tokens, end):
    """Of the phrases that end there and have one, shortest first."""
    ids = {len(phrase): naive.ids[phrase] for phrase in naive.ending_at(tokens, end)}
    return {length: table.vectors([number])[0] for length, number in ids.items() if table.has_vector([number])[0]}


def features_of(token, following, frequency, kept):
    counts, totals, distinct, estimate = [0] * 6, [0] * 6, [0] * 6, frequency
    for order, counter in enumerate(following):
        counts[order], totals[order], distinct[order] = kept[order].get(token, 0), counter.total(), len(counter)
        if counter:
            estimate = (max(counts[order] - 0.75, 0) + 0.75 * len(counter) * estimate) / counter.total()
    return [*map(math.log1p, counts + totals + distinct), math.log(frequency), math.log(estimate)]


def test_the_default_follows_its_formulas(model, table, naive, arrays, tokenizer, texts):
    tokens = [*range(300, 330), *tokenizer(max(texts, key=len))["input_ids"][:70]]
    expected, trusts, repeats = [], [], 0
    for end, hidden in enumerate(model.model(torch.tensor([tokens])).last_hidden_state[0]):
        trust = trust_in(tokens[: end + 1], arrays)
        if vectors := vectors_at(table, naive, tokens, end):
            hidden = (
                hidden + torch.tensor(trust * 2 * np.append(vectors[max(vectors)], 1) @ arrays["projection"]).float()
            )
        logits = model.lm_head(hidden) + trust * torch.tensor(arrays["bias"])
        before, phrases = logits.log_softmax(-1), naive.ending_at(tokens, end)
        following, kept = [naive.following[phrase] for phrase in phrases], [dict(naive.top(p)) for p in phrases]
        rest = math.log(1.001 - sum(before[token].exp() for token in set().union(*kept)))
        for token in set().union(*kept):
            inputs = features_of(token, following, arrays["frequencies"][token], kept)
            inputs += [math.log(end + 2), arrays["bias"][token], before[token], rest, 1]
            change = np.maximum(np.array(inputs) @ arrays["scorer"][:-1], 0) @ arrays["scorer"][-1]
            is_repeat = any(tokens[n : n + 3] == [*tokens[end - 1 : end + 1], token] for n in range(end - 1))
            logits[token] += trust * (min(change, -arrays["bias"][token]) if is_repeat else change)
            repeats += is_repeat
        logits[0] += (before + logits - (model.lm_head(hidden) + trust * torch.tensor(arrays["bias"]))).logsumexp(-1)
        expected.append(logits)
        trusts.append(trust)
    with gramtable.attach(model, table):
        close(model(torch.tensor([tokens])).logits[0], torch.stack(expected))
    assert repeats
    assert min(trusts) < 0.8 < 0.99 < max(trusts)


def test_the_gate_backs_off_on_text_that_is_foreign_to_the_table(model, table, tokenizer):
    foreign = torch.tensor([tokenizer("Съешь же ещё этих мягких французских булок, да выпей чаю")["input_ids"]])
    losses = {"bare": model(foreign, labels=foreign).loss}
    for name, methods in {"gated": ("continuations", "back_off"), "ungated": "continuations"}.items():
        with gramtable.attach(model, table, methods=methods):
            losses[name] = model(foreign, labels=foreign).loss
    assert abs(losses["gated"] - losses["bare"]) < 0.1 < 1 < losses["ungated"] - losses["bare"]


def change_at(model, layer, ids, table, methods):
    """A layer's output without the method, and what the method adds to it."""
    seen = []
    with model.model.layers[layer].register_forward_hook(lambda *call: seen.append(call[-1][0])):
        model(ids)
    with (
        gramtable.attach(model, table, methods=methods),
        model.model.layers[layer].register_forward_hook(lambda *call: seen.append(call[-1][0])),
    ):
        model(ids)
    return seen[0], seen[1] - seen[0]


def gated(hidden, memory):
    return max(0, hidden @ memory / hidden.norm() / memory.norm()) * memory


def test_ngm_follows_its_formula_with_no_table(ids):
    model = tiny.causal_model(num_hidden_layers=8)
    states, changes = change_at(model, 1, ids[:1], None, "ngm")
    embedded = model.get_input_embeddings().weight[ids[0]]
    for end, hidden in enumerate(states):
        means = [embedded[max(0, end + 1 - order) : end + 1].sum(0) / order for order in (2, 3)]
        close(changes[end], 0.1 * sum(gated(hidden, mean) for mean in means), 1e-6)
    assert changes.abs().max() > 1e-3
    with gramtable.attach(model, methods="ngm"):
        assert [number for number, layer in enumerate(model.model.layers) if "forward" in vars(layer)] == [1, 3]


@pytest.mark.parametrize("selection", ["longest", "weighted"])
def test_tf_engram_follows_its_formula(model, table, naive, arrays, ids, selection):
    method = gramtable.TFEngram(layers=[0], strength=0.5, selection=selection)
    states, changes = change_at(model, 0, ids[:1], table, method)
    for end, hidden in enumerate(states):
        expected = torch.zeros(32)
        if vectors := vectors_at(table, naive, ids[0].tolist(), end):
            mean = sum(length * vector for length, vector in vectors.items()) / sum(vectors)
            vector = mean if selection == "weighted" else vectors[max(vectors)]
            expected = 0.5 * gated(hidden, torch.tensor(np.append(vector, 1) @ arrays["embedding_map"]).float())
        close(changes[end], expected, 1e-5)
    assert changes.abs().max() > 1e-3


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3"])
def test_all_methods_combine_and_need_no_cache(table_copy, tokenizer, ids, tmp_path, architecture):
    folder = tiny.save(tmp_path / "model", tiny.causal_model(architecture, seed=7), tokenizer)
    with gramtable.open(table_copy) as table:
        model = AutoModelForCausalLM.from_pretrained(folder)
        calibrate(model, table.reader, CalibrateConfig(max_tokens=1024), progress.Activity("calibrate"))
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.15)):
            bare, cache = model.to(dtype)(ids, labels=ids).loss, DynamicCache(config=model.config)
            with gramtable.attach(model, table, methods=EVERYTHING):
                whole = model(ids, labels=ids)
                pieces = [model(piece, **using(cache)).logits for piece in ids.split([5, 1, 1, 3, 14], dim=1)]
                close(torch.cat(pieces, dim=1), whole.logits, tolerance)
                close(model(ids, logits_to_keep=2).logits, whole.logits[:, -2:], tolerance)
            assert whole.logits.dtype == dtype
            assert whole.loss < bare - 1


def test_all_methods_run_under_autocast(model, table, ids):
    with gramtable.attach(model, table, methods=EVERYTHING):
        expected = model(ids, labels=ids).loss
        with torch.autocast("cpu", torch.bfloat16):
            close(model(ids, labels=ids).loss, expected, 0.05)


def test_ngm_takes_padding_for_the_start(model, ids):
    mask = (torch.arange(24) >= 20).long()[None]
    with gramtable.attach(model, methods=gramtable.NGM(strength=5)):
        padded = model(ids[:1], attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp_min(0)).logits
        close(padded[:, 20:], model(ids[:1, 20:]).logits)


def test_the_logits_processor_equals_the_attached_continuations(model, table, ids):
    processor, logits = own_processor(table), model(ids).logits[:, -1]
    untouched, processed = logits.clone(), model.generate(ids, max_new_tokens=8, logits_processor=[processor])
    with gramtable.attach(model, table, methods=("continuations", "back_off")):
        expected = model(ids).logits[:, -1]
        assert torch.equal(model.generate(ids, max_new_tokens=8), processed)
    # It can't know which special tokens stop the model, so it guards them all.
    close(processor(ids, logits)[:, 2:], expected[:, 2:])
    close(torch.from_numpy(processor(ids[1].tolist(), logits[1].numpy()))[2:], expected[1, 2:])
    assert torch.equal(logits, untouched)
    assert torch.equal(processor([], logits[0]), logits[0])


@pytest.mark.filterwarnings("error")
def test_the_logits_processor_finds_a_model_folder_by_its_relative_path(table, model_folder, monkeypatch):
    monkeypatch.chdir(model_folder.parent)
    gramtable.logits_processor(table, model=model_folder.name)


def test_the_logits_processor_serves_beam_search_once_renormalised(model, table, ids):
    options = {"max_new_tokens": 16, "num_beams": 3, "renormalize_logits": True}
    processed = model.generate(ids, logits_processor=[own_processor(table)], **options)
    with gramtable.attach(model, table, methods=("continuations", "back_off")):
        assert torch.equal(model.generate(ids, **options), processed)


def test_the_logits_processor_takes_no_calibration_if_two_sets_of_weights_share_a_name(table_copy, model):
    model.lm_head.weight.mul_(2)
    with gramtable.open(table_copy) as table:
        calibrate(model, table.reader, CalibrateConfig(max_tokens=512), progress.Activity("calibrate"))
        with pytest.warns(UserWarning, match="2 sets of weights"):
            assert own_processor(table)._calibration is None


def test_the_logits_processor_takes_no_calibration_unless_it_is_told_the_model(model, table, ids):
    logits = model(ids).logits[:, -1]
    with pytest.warns(UserWarning, match="default gates"):
        untold, other = (gramtable.logits_processor(table, model=name)(ids, logits) for name in (None, "other"))
    assert torch.equal(untold, other)
    assert not torch.equal(untold, own_processor(table)(ids, logits))


def test_the_logits_processor_keeps_masks_and_skips_padding(model, table, ids):
    logits = model(ids).logits[0, -1].masked_fill(torch.arange(600) % 2 == 0, -torch.inf)
    processor = own_processor(table, pad_token_id=int(ids[0, 0]))
    assert torch.equal(processor(ids[0], logits).isfinite(), logits.isfinite())
    assert torch.equal(processor(ids[0, :2], logits), processor(ids[0, 1:2], logits))
    with pytest.raises(gramtable.Error, match="takes tokens"):
        processor(ids, logits)
    with pytest.raises(gramtable.Error, match="logits are for 100 tokens"):
        processor(ids[0], logits[:100])
    with pytest.warns(UserWarning, match="not calibrated for 'other'"):
        gramtable.logits_processor(table, model="other")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("magic", "The methods are: continuations"),
        ((), "nothing to apply"),
        (("ngm", gramtable.NGM()), "twice"),
        (gramtable.NGM(layers=[9]), "which has 2"),
        (gramtable.NGM(layers=[]), "at least one layer"),
        (gramtable.NGM(strength=math.nan), "must be a number"),
        (gramtable.TFEngram(selection="all"), "'longest' or 'weighted'"),
    ],
)
def test_wrong_methods_are_refused(model, table, methods, message):
    with pytest.raises(gramtable.Error, match=message):
        gramtable.attach(model, table, methods=methods)


def test_a_method_that_could_do_nothing_is_refused(model, table, tokenizer):
    with pytest.raises(gramtable.Error, match="Only NGM needs none"):
        gramtable.attach(model)
    with pytest.raises(gramtable.Error, match="gramtable calibrate"):
        gramtable.attach(tiny.causal_model(seed=9), table, tokenizer=tokenizer, methods="tf_engram")
