import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM

import gramtable
from gramtable.states.binding import format_for
from gramtable.states.recurrent import read, starting_from
from gramtable_schemas.states import State, encode_state
from tests.support import tiny
from tests.support.files import flip_bit
from tests.support.recurrent import logits_from, state_after

QUESTION = list(range(300, 316))


@pytest.fixture(params=["mamba", "mamba2"])
def pair(request, state_tables, mamba_folders):
    with gramtable.StateMemory(state_tables[request.param], dram="100KB") as memory:
        yield memory, AutoModelForCausalLM.from_pretrained(mamba_folders[request.param]).requires_grad_(False)


def test_every_chunk_is_there_and_its_state_equals_reading_it(pair, tokenizer, texts):
    memory, model = pair
    chunks, documents = memory.search("message", k=1000), tokenizer(texts[:10])["input_ids"]
    expected = [tuple(ids[first : first + 70]) for ids in documents for first in range(0, len(ids), 70)]
    assert sorted(chunk.tokens for chunk in chunks) == sorted(expected)
    assert len(memory) == len(expected) > 20
    alone = model(torch.tensor([QUESTION])).logits[0]
    for chunk in chunks:
        assert chunk.text == tokenizer.decode(chunk.tokens)
        logits, in_context = memory.logits(model, QUESTION, [chunk]), model(torch.tensor([[*chunk.tokens, *QUESTION]]))
        torch.testing.assert_close(logits, in_context.logits[0, -16:], atol=1e-4, rtol=0)
        assert (logits - alone)[4:].abs().max() > 1e-3  # beyond the convolution's reach
    torch.testing.assert_close(memory.logits(model, [QUESTION], [])[0], alone)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3, "length_penalty": 0.0}, {"use_cache": False}])
@pytest.mark.parametrize("length", [1, 16])
def test_generation_equals_that_after_reading(pair, options, length):
    memory, model = pair
    (chunk,), questions = memory.search("header"), [QUESTION[:length], QUESTION[-length:]]
    whole = torch.tensor([[*chunk.tokens, *question] for question in questions])
    options = options | {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
    ours, theirs = memory.generate(model, questions, [chunk], **options), model.generate(whole, **options)
    assert torch.equal(ours.sequences, theirs.sequences[:, len(chunk.tokens) :])
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-4, rtol=0)


def test_search_ranks_chunks_by_their_nearest_key(state_tables, encoder_folder, tokenizer):
    encoder = SentenceTransformer(str(encoder_folder))
    with gramtable.StateMemory(state_tables["mamba"]) as memory:
        chunks, query = memory.search("a header", k=1000), encoder.encode("a header", normalize_embeddings=True)
        for chunk in chunks:
            windows = [chunk.tokens[: first + 32][-32:] for first in range(0, len(chunk.tokens), 32)]
            keys = encoder.encode([chunk.text, *map(tokenizer.decode, windows)], normalize_embeddings=True)
            assert chunk.score == pytest.approx((keys @ query).max(), abs=1e-5)
        assert [chunk.score for chunk in chunks] == sorted((chunk.score for chunk in chunks), reverse=True)
        assert memory.search("a header", k=3) == chunks[:3]
        assert memory.search(chunks[7].text)[0].id == chunks[7].id


def test_several_chunks_equal_reading_them_in_order(pair):
    memory, model = pair
    chunks = memory.search("message", k=3)
    whole = torch.tensor([[*(token for chunk in chunks for token in chunk.tokens), *QUESTION]])
    torch.testing.assert_close(memory.logits(model, QUESTION, chunks), model(whole).logits[0, -16:], atol=1e-4, rtol=0)


def test_several_states_are_averaged_for_those_who_ask(pair):
    memory, model = pair
    chunks = memory.search("message", k=3)
    weights = (torch.tensor([chunk.score for chunk in chunks]).double() / 0.01).softmax(0).tolist()
    mean = sum(weight * state_after(model, chunk.tokens) for weight, chunk in zip(weights, chunks, strict=True))
    logits = memory.logits(model, QUESTION, chunks, score_temperature=0.01)
    torch.testing.assert_close(logits, logits_from(model, mean, QUESTION), atol=1e-4, rtol=0)


def test_threads_share_a_model_and_leave_it_unchanged(pair):
    memory, model = pair
    chunks, before = memory.search("message", k=8), model(torch.tensor([QUESTION * 3])).logits

    def ask(chunk):
        return memory.logits(model, QUESTION, [chunk])

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(ask, chunks)), list(map(ask, chunks)))
    memory.generate(model, QUESTION, chunks[:1], max_new_tokens=1, output_hidden_states=True)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(model(torch.tensor([QUESTION * 3])).logits, before)


def test_a_table_is_bound_to_its_weights_in_any_precision(pair):
    memory, model = pair
    chunks = memory.search("message")
    exact = memory.logits(model, QUESTION, chunks)
    halved = AutoModelForCausalLM.from_pretrained(model.name_or_path, dtype=torch.bfloat16)
    torch.testing.assert_close(memory.logits(halved, QUESTION, chunks).float(), exact, atol=0.2, rtol=0)
    model.backbone.layers[1].mixer.in_proj.weight[3, 5] += 1e-3
    with pytest.raises(gramtable.Error, match=r"other weights, beginning with layers\.1\.mixer\.in_proj"):
        memory.logits(model, QUESTION, chunks)
    halved.backbone.layers[0].mixer.out_proj.weight.data += 0.01  # as merging an adapter does
    with pytest.raises(gramtable.Error, match="other weights"):
        memory.logits(halved, QUESTION, chunks)


def test_another_encoder_is_refused(state_tables, model_folder, tokenizer, tmp_path):
    encoder = tiny.encoder()
    encoder.embeddings.word_embeddings.weight.data.neg_()
    for folder in (tiny.save(tmp_path, encoder, tokenizer), model_folder):
        memory = gramtable.StateMemory(state_tables["mamba"], encoder=str(folder))
        with memory, pytest.raises(gramtable.Error, match="this one gives others"):
            memory.search("message")


def test_mistakes_are_explained(pair, model):
    memory, mamba = pair
    chunks = memory.search("message")
    for mistake, message in (
        (lambda: memory.logits(model, QUESTION, chunks), "other weights"),
        (lambda: memory.search("message", k=0), "k must be"),
        (lambda: memory.search(" "), "some text"),
        (lambda: memory.logits(mamba, [], chunks), "token IDs"),
        (lambda: memory.logits(mamba, [600], chunks), "token IDs"),
        (lambda: memory.logits(mamba, "why", chunks), "token IDs"),
        (lambda: memory.logits(mamba, QUESTION, ["text"]), "a search has returned"),
        (lambda: memory.generate(mamba, [[0, 5]], chunks, attention_mask=[[0, 1]]), "Padding"),
        (lambda: encode_state(State(np.ones(1), np.full(1, 1e6)), format_for(mamba, "float16", 1)), "can't hold"),
        (lambda: format_for(mamba, "float32", 3), "has 2 layers"),
        (lambda: memory.close() or memory.logits(mamba, QUESTION, chunks), "closed"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            mistake()


@pytest.mark.parametrize("part", ["states", "chunks", "neighbors"])
def test_damage_is_noticed(state_tables, mamba_folders, tmp_path, part):
    folder = shutil.copytree(state_tables["mamba2"], tmp_path / "copy")
    for path in folder.glob(f"*/{part}-*"):
        flip_bit(path, 100)
    model = AutoModelForCausalLM.from_pretrained(mamba_folders["mamba2"])
    with gramtable.StateMemory(folder, dram=0) as memory, pytest.raises(gramtable.CorruptTable, match=part):
        [memory.logits(model, QUESTION, [chunk]) for chunk in memory.search("message", k=1000)]


def test_falcon_mamba_continues_from_a_state():
    model, tokens = tiny.causal_model("falcon_mamba"), torch.arange(20, 60)[None]
    (state,) = read(model, tokens[:, :30], 2)
    logits = starting_from(model, state)(tokens[:, 30:]).logits
    torch.testing.assert_close(logits, model(tokens).logits[:, 30:], atol=1e-4, rtol=0)
