"""Tables of states as builds write them, and the server that starts from them."""

import asyncio
import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import gramtable
from gramtable.engines.local import LocalWriter
from gramtable.engines.transformers.model import TransformersModel
from gramtable.engines.writer import CHAT
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.models import load_model
from gramtable.server.assistant import Assistant
from gramtable.server.live import LiveTable
from gramtable.states.attention import PrefixCache, record_after
from gramtable.states.binding import format_for
from gramtable.storage.generation import read_manifest
from gramtable.storage.reader import Resources
from tests.support import tiny
from tests.support.files import flip_bit, table_contents
from tests.support.recurrent import logits_from, state_after
from tests.support.serving import user

pytestmark = pytest.mark.usefixtures("no_reranker")
QUESTION = list(range(300, 316))
BOATS = ("Albatross", "Barnacle", "Cormorant", "Dolphin", "Egret", "Fulmar", "Gannet", "Heron")
SETTINGS = ("kind=states", "mine.max_order=2")


def write_boats(folder):
    folder.mkdir()
    for number, boat in enumerate(BOATS):
        (folder / f"{boat}.md").write_text(f"The {boat} is moored at berth {number}, by the granite quay. " * 2)
    return folder


@pytest.fixture(scope="module")
def built(build, tmp_path_factory):
    """The first three boats have states, in int8."""
    folder = tmp_path_factory.mktemp("states")
    return build(write_boats(folder / "in"), folder / "table", *SETTINGS, "states.max_size=80KB")


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "table")


def replies(folder, model, boats, budget=1 << 20, before=(), **options):
    """Returns each reply, and how many of its prompt's tokens the model read."""
    lengths, found = [], []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: lengths.append(ids[0].shape[1]))
    writer = LocalWriter(TransformersModel(model, budget), "tiny")
    with LiveTable(str(folder), partial(PhraseReader, folder, Resources(1 << 28))) as live:
        for boat in boats:
            lengths.clear()
            body = {"messages": [*before, user(f"Where is the {boat} moored?")], "max_tokens": 12} | options
            reply = asyncio.run(Assistant(live, writer, False).reply(CHAT, body))
            assert reply["sources"][0]["source"] == f"{boat}.md"
            found.append((reply["choices"][0]["message"]["content"], lengths[0] < reply["usage"]["prompt_tokens"]))
    return tuple(map(list, zip(*found, strict=True)))


@pytest.mark.parametrize("options", [{}, {"gramtable": {"k": 2}}])
def test_a_server_starts_from_stored_states_and_adds_those_that_it_has_read(folder, model, options):
    assert read_manifest(folder).counts["states"]["states"] == 3
    assert sum(file.size for file in read_manifest(folder).parts()["states"]) <= 80_000
    first, were_stored = replies(folder, model, BOATS[1:5], **options)
    assert were_stored == [True, True, False, False]
    assert replies(folder, model, BOATS[1:5], **options) == (first, [True] * 4)
    assert replies(folder, model, BOATS[1:2], before=[{"role": "system", "content": "Be brief."}])[1] == [False]


def test_added_states_keep_to_their_budget_and_the_least_used_go(folder, model):
    replies(folder, model, ["Dolphin"])
    budget = int(2.5 * next(folder.glob("*/added-states/*")).stat().st_size)
    boats = ["Egret", "Dolphin", "Fulmar", "Dolphin", "Egret"]
    assert replies(folder, model, boats, budget)[1] == [False, True, False, True, False]
    assert sum(path.stat().st_size for path in folder.glob("*/added-states/*")) <= budget


def test_damage_a_full_disk_and_two_servers_change_no_answer(folder, model_folder, monkeypatch):
    def served(budget=1 << 20):
        return replies(folder, load_model(str(model_folder), "cpu"), BOATS, budget)

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", no_space)
        expected, _ = served()
    assert not list(folder.glob("*/added-states/*"))
    with ThreadPoolExecutor(2) as pool:
        assert [texts for texts, _ in pool.map(served, [40_000, 1 << 20])] == [expected] * 2
    assert served()[0] == expected
    for path in (*folder.glob("*/added-states/*"), min(folder.glob("*/states-*"))):
        flip_bit(path, 5000)
    assert served() == (expected, [False, True, True, *[False] * 5])


def test_states_are_left_alone_with_other_weights_or_where_reading_is_quicker(folder, model, monkeypatch):
    monkeypatch.setattr("gramtable.engines.transformers.states.PassageStates._seconds_per_token", lambda _: 0)
    assert replies(folder, model, ["Albatross"] * 10)[1] == [True] * 8 + [False] * 2
    model.model.layers[1].mlp.up_proj.weight.data[3, 5] += 1e-3
    with pytest.warns(UserWarning, match="reads each passage"):
        assert replies(folder, type(model).from_pretrained(tiny_copy(model, folder)), ["Albatross"])[1] == [False]


def tiny_copy(model, folder):
    model.save_pretrained(copy := shutil.copytree(model.name_or_path, folder.with_name("other")))
    return copy


@pytest.mark.parametrize("options", [{}, {"num_beams": 3, "length_penalty": 0.0}, {"use_cache": False}])
def test_a_state_memory_writes_what_reading_the_grounded_prompt_does(built, model, tokenizer, options):
    question = "Where is the Barnacle moored?"
    with gramtable.StateMemory(built) as memory, gramtable.open(built) as table:
        chunks, ids = memory.search(question, k=2), memory.question_ids(question)
        messages = table.ground([user(question)], k=2).messages
        whole = [*chunks[0].tokens, *chunks[1].tokens, *ids]
        assert tokenizer.decode(whole) == tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        expected = model(torch.tensor([whole])).logits[0, -len(ids) :]
        assert 0 < (memory.logits(model, [ids, ids], chunks)[1] - expected).abs().max() < 0.02
        ours = memory.generate(model, ids, chunks, max_new_tokens=4, **options)
        assert len(memory) == len(BOATS)
    assert torch.equal(ours, model.generate(torch.tensor([whole]), max_new_tokens=4, **options)[:, -len(ids) - 4 :])


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("float16", 2e-3), ("int8", 0.03)])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3", "mistral", "gemma2"])
def test_a_state_gives_the_logits_of_reading_also_past_a_sliding_window(architecture, dtype, error):
    window = {"sliding_window": 8} if architecture in ("mistral", "gemma2") else {}
    model, tokens = tiny.causal_model(architecture, **window).requires_grad_(False), list(range(20, 60))
    state_format = format_for(model, dtype, None)
    record = record_after(model, [*tokens[:30], 1, 2], state_format)
    assert len(record) == state_format.record_bytes(32)
    (cache := PrefixCache(model, state_format, tokens[:30])).load(np.frombuffer(record, np.uint8).copy())
    logits = model(torch.tensor([tokens[30:]]), cache=cache).logits
    torch.testing.assert_close(logits, model(torch.tensor([tokens])).logits[:, 30:], atol=error, rtol=0)


def test_a_model_whose_cache_holds_more_is_refused_with_the_way_out():
    dynamic = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    for model in (tiny.causal_model("qwen4_exp_text"), tiny.causal_model(rope_parameters=dynamic)):
        with pytest.raises(gramtable.Error, match="With a table of phrases, it reads"):
            format_for(model, "auto", None)


@pytest.mark.long
def test_an_edit_computes_only_its_own_state_and_removes_the_old(build, model, tmp_path):
    def states():
        return {path.name: path.stat().st_ino for path in tmp_path.glob("table.work/states-*/*.state")}

    pages, settings = write_boats(tmp_path / "in"), (*SETTINGS, "states.dtype=float32", "states.max_size=200KB")
    replies(table := build(pages, tmp_path / "table", *settings), model, ["Heron"])
    before = states()
    (pages / "Albatross.md").write_text("The Albatross has left for Orlick Sound.")
    flip_bit(next(table.glob("*/states-*")), 9)
    build(pages, table, *settings)
    assert len(before.items() - states().items()) == 1 < len(before)
    assert not list(table.glob("*/added-states"))
    assert table_contents(table) == table_contents(build(pages, tmp_path / "new", *settings, "partitions=3"))


@pytest.mark.long
@pytest.mark.parametrize("layers", [1, 2])
def test_a_recurrent_model_has_states_of_passages_and_reads_the_rest(build, mamba_folders, tmp_path, layers):
    model = AutoModelForCausalLM.from_pretrained(mamba_folders["mamba2"]).requires_grad_(False)
    settings = (f"model={model.name_or_path}", f"states.layers={layers}", "states.dtype=float16")
    table = build(write_boats(tmp_path / "in"), tmp_path / "table", *SETTINGS, *settings, "states.max_size=40KB")
    with gramtable.StateMemory(table) as memory:
        for boat, kept in (("Albatross", layers), ("Heron", None)):
            (chunk,) = memory.search(boat)
            expected = logits_from(model, state_after(model, chunk.tokens), QUESTION, kept)
            torch.testing.assert_close(memory.logits(model, QUESTION, [chunk]), expected, atol=5e-3, rtol=0)
