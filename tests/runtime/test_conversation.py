import os
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import gramtable
from gramtable.states import smc
from gramtable.states.journal import FILE_NAME, Journal, Snapshot
from tests.support import tiny
from tests.support.files import flip_bit
from tests.support.interrupts import interruptions
from tests.support.recurrent import logits_from, state_after

QUESTION = list(range(300, 310))
WORDS = ["where", "when", "keys", "car", "lunch"]
DOMAINS = {"spatial": ["where"], "temporal": ["when"]}


class WordCounter:
    """An encoder whose similarities can be worked out by eye."""

    def encode_document(self, texts, **_):
        counts = np.array([[text.count(word) for word in WORDS] + [0.01] for text in texts], np.float32)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    def encode_query(self, text, **_):
        return self.encode_document([text])[0]


@pytest.fixture(params=["mamba2"])
def mamba(request, mamba_folders):
    return AutoModelForCausalLM.from_pretrained(mamba_folders[request.param]).requires_grad_(False)


@pytest.fixture
def opened(mamba, tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr(smc, "load_encoder", lambda _: WordCounter())

    def open_store(name="store", **settings):
        return gramtable.ConversationMemory(
            tmp_path / name, mamba, **{"tokenizer": tokenizer, "domains": DOMAINS} | settings
        )

    return open_store


def test_interactions_are_routed_to_domains_and_a_bounded_number_of_clusters(opened):
    texts = ["where keys keys", "where car car", "where keys keys!", "when lunch", "hello", "where lunch lunch car"]
    with opened(clusters=2) as store:
        assert store.open("where") == store.search("where") == []
        added = [store.add(text) for text in texts]
    assert [item.domain for item in added] == ["spatial"] * 3 + ["temporal", "others", "spatial"]
    assert [item.cluster for item in added] == [1, 2, 1, 3, 4, 2]
    with opened() as store:
        assert (list(store), len(store)) == (added, 6)
        assert [store.open(question)[0].id for question in ("where keys", "when", "lunch", "hi")] == [-1, -3, -3, -4]


@pytest.mark.parametrize("mamba", ["mamba", "mamba2"], indirect=True)
@pytest.mark.parametrize("keep", [1, 3, "all"])
def test_consolidation_is_a_moving_average_and_kept_states_are_exact(opened, mamba, tokenizer, keep):
    texts, expected = [f"where is it now, number{mark}" for mark in "?!%"], None
    with opened(keep=keep, alpha=0.3, episodes=2) as store:
        for text in texts:
            store.add(text)
            tokens = tokenizer(text)["input_ids"]
            count = len(tokens) if keep == "all" else keep
            new = sum(state_after(mamba, tokens[: len(tokens) * (n + 1) // count]) for n in range(count)) / count
            expected = new if expected is None else 0.7 * expected + 0.3 * new
        logits = store.logits(mamba, QUESTION, store.open("where"))
        torch.testing.assert_close(logits, logits_from(mamba, expected, QUESTION), atol=1e-4, rtol=0)
        kept = store.search("where", k=99)
        assert sorted(chunk.id for chunk in kept) == [2] * count + [3] * count
        for chunk in kept[:4]:
            whole = mamba(torch.tensor([[*chunk.tokens, *QUESTION]])).logits[0, -len(QUESTION) :]
            torch.testing.assert_close(store.logits(mamba, QUESTION, [chunk]), whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{"episodes": 1}, {"episodes": "all", "dtype": "float16", "layers": 1}])
def test_forgetting_leaves_no_trace(opened, mamba, tmp_path, settings):
    texts = ["where one", "where the SECRET is", "when SECRET", "where two", "where three"]
    with opened(**settings) as store, opened("innocent", **settings) as innocent:
        added = [store.add(text) for text in texts]
        for text in texts:
            if "SECRET" not in text:
                innocent.add(text)
        for wrong in (99, True, 1 << 70, list(innocent)[1], store.open("where")[0].id, store.search("where")[0]):
            with pytest.raises(gramtable.Error, match="no interaction"):
                store.forget(added[1], wrong)
        assert b"SECRET" in (tmp_path / "store" / FILE_NAME).read_bytes()
        store.forget(added[1], added[2].id, added[2])
        assert [item.text for item in store] == [item.text for item in innocent]
        assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "store").iterdir())
        for question in ("where", "when"):
            assert torch.equal(*(each.logits(mamba, QUESTION, each.open(question)) for each in (store, innocent)))


def test_opening_does_the_same_work_however_long_the_history(opened):
    def steps(store):
        taken = []
        store._journal._database.set_progress_handler(lambda: taken.append(1), 1)
        store.open("where")
        return len(taken)

    with opened() as store:
        store.add("where first")
        steps(store)
        short = steps(store)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(store.add, [f"where {n}" for n in range(30)]))
        assert (len(store), steps(store)) == (31, short)


def test_a_conversation_fuses_with_retrieved_chunks(state_tables, mamba, encoder_folder, tokenizer, tmp_path):
    text = "My name is in the header."
    with (
        gramtable.StateMemory(state_tables["mamba2"]) as corpus,
        gramtable.ConversationMemory(tmp_path / "store", mamba, encoder=str(encoder_folder)) as store,
    ):
        assert store.add(text).domain in ("emotional", "temporal", "social", "spatial", "factual")
        chunks = store.open("Which name?") + corpus.search("Which name?")
        ours, theirs = torch.tensor([chunk.score for chunk in chunks]).softmax(0)
        fused = ours * state_after(mamba, tokenizer(text)["input_ids"]) + theirs * state_after(mamba, chunks[1].tokens)
        logits = store.logits(mamba, QUESTION, chunks, score_temperature=1)
        whole = torch.tensor([[*tokenizer(text)["input_ids"], *chunks[1].tokens, *QUESTION]])
        exact = store.logits(mamba, QUESTION, chunks[::-1])
    torch.testing.assert_close(logits, logits_from(mamba, fused, QUESTION), atol=1e-4, rtol=0)
    torch.testing.assert_close(exact, mamba(whole).logits[0, -len(QUESTION) :], atol=1e-4, rtol=0)


def test_an_attention_model_starts_from_exact_episodes_however_old(model, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(smc, "load_encoder", lambda _: WordCounter())
    with gramtable.ConversationMemory(tmp_path / "store", model, dtype="float32", domains=DOMAINS) as store:
        keys, *_ = [store.add(text) for text in ["where keys <|end|>", *(f"where car {n}" for n in range(12))]]
    with gramtable.ConversationMemory(tmp_path / "store", model) as store:
        chunks, question = store.search("where keys", k=2), store.question_ids("Where?")
        assert (chunks[0].id, chunks[0].text, store.open("where keys")) == (keys.id, keys.text, chunks[:1])
        whole = [*chunks[0].tokens, *chunks[1].tokens, *question]
        turn = f"where keys < |end|>\n\n{chunks[1].text}\n\nAnswer from the text above:\nWhere?"
        assert tokenizer.decode(whole) == f"<|start|>user\n{turn}<|end|><|start|>assistant\n"
        expected = model(torch.tensor([whole])).logits[0, -len(question) :]
        torch.testing.assert_close(store.logits(model, question, chunks), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(
            store.logits(model, question, chunks[:1] + store.open("where car")), expected, atol=1e-4, rtol=0
        )
        store.forget(keys, chunks[1].id)
        assert len(store.search("where keys", k=99)) == len(store) == 11
    assert b"where keys" not in (tmp_path / "store" / FILE_NAME).read_bytes()


def append_for_ever(folder, report):
    """Each transaction adds an interaction and rewrites its cluster's large state to the new count."""
    journal, key = Journal(folder, None), np.ones(6, np.float32)

    def append():
        state = np.full(1 << 20, journal.count() + 1, np.float32).view(np.uint8)
        journal.put_cluster(1, "others", key, state)
        journal.append(smc.Interaction(0, "text", "others", 1), [1], key, [Snapshot(1, key, key)])

    while True:
        journal.write(append)
        os.write(report, b".")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_moment_keeps_every_finished_interaction_and_half_of_none(opened, tmp_path):
    opened().close()
    choose, count = random.Random(0), 0
    for _ in range(8):
        hear, report = os.pipe()
        if not (child := os.fork()):
            try:
                append_for_ever(tmp_path / "store", report)
            finally:
                os._exit(1)
        os.close(report)
        with os.fdopen(hear, "rb", buffering=0) as heard:
            assert heard.read(1)
            time.sleep(choose.uniform(0, 0.05))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            finished = count + 1 + len(heard.readall())
        with opened() as store:
            count = len(store)
            assert count in (finished, finished + 1)
            assert (store._journal.consolidated(1).view(np.float32) == count).all()


@pytest.mark.parametrize("call", [len, list, lambda store: store.open("where"), lambda store: store.forget()])
def test_ctrl_c_anywhere_in_a_call_leaves_nothing_locked(opened, tmp_path, call):
    with opened() as store, closing(sqlite3.connect(tmp_path / "store" / FILE_NAME, timeout=0)) as other:
        for text in ("where first", "where second", "when third"):
            store.add(text)
        for _ in interruptions(lambda: call(store), within=("states/journal.py", "contextlib.py")):
            if store._journal._lock.locked():
                store._journal._lock.release()  # or the failure would be a hang
                pytest.fail("the lock is held")
            other.executescript("BEGIN EXCLUSIVE; COMMIT")
            assert len(store) == 3


def test_mistakes_and_damage_are_explained(opened, model, tokenizer, tmp_path):
    with opened(keep=2, layers=np.int64(2)) as store:
        store.add("where MARKED")
    other, file = tiny.causal_model("mamba2", seed=1), tmp_path / "store" / FILE_NAME
    for mistake, message in (
        (lambda: store.add("more"), "closed"),
        (lambda: store.add(""), "some text"),
        (lambda: opened(keep=3), "another keep"),
        (lambda: opened("new", keep=0), "keep must be"),
        (lambda: opened("new", alpha=2), "alpha must be"),
        (lambda: opened("new", layers=9), "has 2 layers"),
        (lambda: opened("new", layers=1.5), "layers must be"),
        (lambda: opened("new", domains={"empty": []}), "domains must"),
        (lambda: opened("new", domains=["food"]), "domains must"),
        (lambda: opened(domains={}), "another domains"),
        (lambda: opened(tokenizer=tiny.tokenizer(["other words"])), "another tokenizer"),
        (lambda: store.forget([1]), "of its own"),
        (lambda: opened("."), "not a conversation memory"),
        (lambda: gramtable.ConversationMemory(file.parent, other, tokenizer=tokenizer), "other weights"),
        (lambda: gramtable.ConversationMemory(file.parent, model), "other weights"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            mistake()
    assert not (tmp_path / "new").exists()
    opened(layers="all").close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{__name__}.WORDS", sorted(WORDS))
        with pytest.raises(gramtable.Error, match="this one gives others"):
            opened()
    flip_bit(file, file.read_bytes().index(b"MARKED"))
    with opened() as store, pytest.raises(gramtable.CorruptTable, match="checksum"):
        list(store)
    sqlite3.connect(file).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(gramtable.Error, match="Upgrade"):
        opened()
    flip_bit(file, 0)
    with pytest.raises(gramtable.CorruptTable):
        opened()
