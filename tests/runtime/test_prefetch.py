import numpy as np
import pytest
import torch
from transformers import DynamicCache

import gramtable
from gramtable.storage.disk import Disk
from tests.support import tiny
from tests.support.caches import using

KINDS = [None, "known", "continuations", "early_exit", "calibrated_exit", ("known", "continuations")]


def decode(model, ids, prompt=4):
    cache = DynamicCache(config=model.config)
    pieces = [ids[:, :prompt], *ids[:, prompt:].split(1, dim=1)]
    return torch.cat([model(piece, **using(cache)).logits for piece in pieces], dim=1)


@pytest.mark.parametrize("layer", [None, 0])
def test_logits_are_identical_whatever_the_budgets_and_the_prefetch(folder_with_projection, model, ids, engine, layer):
    results = []
    for dram, gpu in ((0, 0), (80_000, 0), (30_000, 2000), ("64MiB", "1MiB")):
        with gramtable.open(folder_with_projection, dram=dram, gpu=gpu, poll=engine.endswith("polled")) as table:
            for prefetch in KINDS:
                with gramtable.attach(model, table, layer=layer, prefetch=prefetch):
                    results.append(decode(model, ids[:, :10]))
    assert all(torch.equal(result, results[0]) for result in results)


def test_stats_tell_blocks_that_were_prefetched_from_those_that_were_waited_for(folder_with_projection, model, ids):
    stats = {}
    for prefetch in (None, "known"):
        with gramtable.open(folder_with_projection, dram=250_000) as table:
            with gramtable.attach(model, table, prefetch=prefetch):
                decode(model, ids[:1], prompt=1)
            stats[prefetch] = table.stats()
    assert stats[None]["prefetch"] == {"read": 0, "used": 0, "dropped": 0}
    assert stats[None]["hits"]["ssd"] > stats["known"]["hits"]["ssd"]
    assert stats["known"]["prefetch"]["used"] > 0
    assert sum(stats[None]["hits"].values()) == sum(stats["known"]["hits"].values())


@pytest.mark.parametrize("layer", [0, -1])
def test_vectors_are_added_to_a_layers_output(folder_with_projection, model, ids, layer):
    seen = []
    with gramtable.open(folder_with_projection) as table:
        with model.model.layers[layer].register_forward_hook(lambda *call: seen.append(call[-1])):
            model(ids[:1])
        with (
            gramtable.attach(model, table, methods=("continuations", "vectors"), layer=layer),
            model.model.layers[layer].register_forward_hook(lambda *call: seen.append(call[-1])),
        ):
            whole = model(ids[:1]).logits
            torch.testing.assert_close(decode(model, ids[:1]), whole, atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(model(ids[:1], logits_to_keep=1).logits, whole[:, -1:], atol=1e-4, rtol=1e-4)
        projection = 2 * table.reader.generation.calibrations()[0].arrays["projection"]
        for end, change in enumerate((seen[1] - seen[0])[0]):
            found = [table.find(ids[0, start : end + 1]) for start in range(end + 1)]
            longest = [number for number in found if number is not None and table.has_vector([number])[0]][:1]
            expected = np.append(table.vectors(longest), 1) @ projection if longest else 0
            np.testing.assert_allclose(change, expected, atol=1e-4)


def test_known_addresses_are_asked_for_before_the_layers_that_hide_them(
    folder_with_projection, model, ids, monkeypatch
):
    events, start = [], Disk.start
    with gramtable.open(folder_with_projection, dram=150_000) as table, gramtable.attach(model, table):
        monkeypatch.setattr(Disk, "touch", lambda *_: events.append("index"))
        monkeypatch.setattr(Disk, "start", lambda *call: events.append("rows") or start(*call))
        for layer in model.model.layers:
            layer.register_forward_hook(lambda *_: events.append("layer"))
        model(ids[:1, :8], logits_to_keep=1)
        assert events == ["index", "layer", "rows", "layer"]


@pytest.mark.parametrize("prefetch", ["continuations", "early_exit", "calibrated_exit"])
def test_a_right_guess_asks_for_the_next_steps_blocks(folder_with_projection, model, tokenizer, monkeypatch, prefetch):
    """With top_k above the number of candidates, even a random model's exit keeps the right one."""
    ids, calls = torch.tensor([tokenizer(" of the message")["input_ids"]]), []
    with gramtable.open(folder_with_projection, dram=0) as table:
        for method in ("prefetch", "gather"):
            monkeypatch.setattr(table.reader.tiers, method, lambda blocks, most=None: calls.append((blocks, most)))
        for top_k in (200, 1):
            with gramtable.attach(model, table, prefetch=prefetch, top_k=top_k):
                decode(model, ids, prompt=ids.shape[1] - 1)
    (_, (guessed, _), (needed, _), _), (_, (fewer, most), _, _) = calls[:4], calls[4:]
    assert set(needed) <= set(guessed)
    assert set(fewer) < set(guessed)
    assert most == 2


def test_the_calibrated_exit_is_nearer_the_last_state_than_the_frozen_one(folder_with_projection, model, ids):
    with gramtable.open(folder_with_projection) as table:
        head = torch.from_numpy(table.reader.generation.calibrations()[0].arrays["exit_head"])
    _, inner, last = model(ids, output_hidden_states=True).hidden_states
    frozen = model.model.norm(inner)
    assert (frozen @ head[:-1] + head[-1] - last).norm() < 0.95 * (frozen - last).norm()


@pytest.mark.filterwarnings("ignore:.*is not calibrated")
@pytest.mark.parametrize("architecture", ["gpt2", "qwen3", "mamba2"])
def test_other_architectures_have_their_layers_found(table, tokenizer, ids, architecture):
    model, outputs = tiny.causal_model(architecture), []
    for options in ({"prefetch": None}, {"prefetch": ("known", "early_exit"), "layer": 1}):
        with gramtable.attach(model, table, tokenizer=tokenizer, **options):
            outputs.append(model.generate(ids, max_new_tokens=4, do_sample=False))
    assert torch.equal(*outputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefetch": "soon"}, "The kinds are: known"),
        ({"prefetch": True}, "is no kind"),
        ({"prefetch": ("early_exit", "continuations")}, "only one way"),
        ({"layer": 2}, "which has 2"),
        ({"top_k": 0}, "above 0"),
        ({"prefetch": "calibrated_exit", "exit_layer": 1}, "calibrate.exit_layer=1"),
    ],
)
def test_wrong_options_are_refused(folder_with_projection, model, options, message):
    with gramtable.open(folder_with_projection) as table, pytest.raises(gramtable.Error, match=message):
        gramtable.attach(model, table, **options)
