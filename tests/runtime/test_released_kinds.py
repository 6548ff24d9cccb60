"""The other things that a release has stored. Their files and answers must never be changed to make these pass."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import gramtable
from gramtable.phrases.neighbors import nearest_phrases
from tests.support.files import damage_at_random
from tests.support.processors import own_processor

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version-1-kinds"
ENCODER, QUESTION = str(FIXTURES / "tiny-encoder"), [40, 50, 60]


def neighbors(folder):
    with gramtable.open(folder) as table:
        assert table.reader.manifest.neighbors
        ((_, scores),) = nearest_phrases(table.reader, np.eye(1, table.reader.dim), 5)
        return scores.tolist()


def rows(folder):
    with gramtable.TieredEmbedding(folder) as embedding:
        sums = embedding(torch.arange(embedding.num_embeddings)).double().sum(1)
        return [float(sums @ torch.arange(len(sums)).double()), *embedding.hashing.addresses(QUESTION)[-1].tolist()]


def states(folder):
    with gramtable.StateMemory(folder) as memory:
        reader, ids = memory.reader, range(len(memory))
        sums = [sum(reader.chunk(n)[0]) + float(reader.state(n).recurrent.sum()) for n in ids]
        return [*sums, *(score for _, score in reader.nearest(np.eye(8)[0], 3))]


def injected(memory, chunks):
    model = AutoModelForCausalLM.from_pretrained(FIXTURES / "tiny-mamba")
    return [value for chunk in chunks for value in memory.logits(model, QUESTION, [chunk])[0, :8].tolist()]


def corpus(folder):
    with gramtable.StateMemory(folder, encoder=ENCODER) as memory:
        return injected(memory, sorted(memory.search("a header", k=99), key=lambda chunk: chunk.id))


def conversation(folder):
    model = AutoModelForCausalLM.from_pretrained(FIXTURES / "tiny-mamba")
    with gramtable.ConversationMemory(folder, model, encoder=ENCODER) as store:
        assert [item.text for item in store] == ["I moved to Lisbon.", "Lunch is at noon."]
        before = injected(store, store.open("Lunch") + store.search("Lunch"))
        store.forget(store.add("My keys are in the car."))
        return before + injected(store, store.open("Lunch"))


READERS = {neighbors: "phrases", rows: "rows", states: "states", corpus: "states", conversation: "conversation"}


def recorded(answers):
    return pytest.approx(json.loads((FIXTURES / "answers.json").read_text())[answers.__name__], abs=1e-4)


@pytest.mark.parametrize("answers", READERS)
def test_it_opens_whole(cli, tmp_path, answers):
    folder = shutil.copytree(FIXTURES / READERS[answers], tmp_path / "copy")
    assert answers(folder) == recorded(answers)
    assert answers is conversation or "is whole" in cli("verify", folder).out


@pytest.mark.parametrize("answers", [neighbors, rows, states])
def test_damage_gives_the_right_answer_or_corrupt_table(tmp_path, answers):
    folder, choose, caught = shutil.copytree(FIXTURES / READERS[answers], tmp_path / "copy"), random.Random(0), 0
    for _ in range(150):
        with damage_at_random(folder, choose) as case:
            try:
                assert answers(folder) == recorded(answers), case
            except gramtable.CorruptTable:
                caught += 1
    assert caught > 75


def test_a_table_with_passages_still_finds_and_answers(cli, stored_folder, tokenizer):
    question = "When was the lighthouse of Skerrow built?"
    assert "is whole" in cli("verify", stored_folder / "passage-table").out
    with gramtable.open(stored_folder / "passage-table") as table:
        assert [table.search(text)[0].document for text in (question, "港区のタワー")] == ["skerrow", "tower"]
        tokens, processor = tokenizer(f"Q: {question}\nA:")["input_ids"], own_processor(table)
        for _ in tokenizer(" 1874\n")["input_ids"]:
            tokens.append(int(processor(tokens, np.zeros(600, np.float32)).argmax()))
    assert tokenizer.decode(tokens).endswith("A: 1874\n")
