"""The processor in the current runner's own loader, request slots and batch layout, with no model."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gramtable
from gramtable.engines.attachment import overridden

pytestmark = pytest.mark.vllm
SLOTS, LENGTH, VOCABULARY = 4, 256, 600


@pytest.fixture
def requests(monkeypatch):
    from vllm.platforms import current_platform
    from vllm.v1.worker.gpu import buffer_utils
    from vllm.v1.worker.gpu.states import RequestState

    if current_platform.device_type != "cuda":  # as vLLM's own CPU worker does
        from vllm.v1.worker.cpu.buffer_utils import UvaBuffer

        monkeypatch.setattr(buffer_utils, "UvaBuffer", UvaBuffer)
    device = torch.device("cuda" if current_platform.device_type == "cuda" else "cpu")
    return RequestState(SLOTS, LENGTH, 512, 3, VOCABULARY, device)


@pytest.fixture
def load(requests, wide_model, passages):
    from vllm.config import ModelConfig
    from vllm.v1.worker.gpu.sample.logits_processor import build_custom_logits_processors

    def run(settings, model=wide_model[1]):
        config = SimpleNamespace(
            model_config=ModelConfig(str(model)),
            scheduler_config=SimpleNamespace(max_num_seqs=SLOTS),
            additional_config=settings,
        )
        return build_custom_logits_processors(config, requests, False, ["gramtable:VLLMLogitsProcessor"])[-1]

    return run


def layout(requests, batch):
    """Lays out a step for requests that each have some committed tokens and a draft."""
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext

    rows = [
        (requests.req_id_to_index[name], place, token, len(tokens) - 1 + place)
        for name, tokens, draft in batch
        for place, token in enumerate([tokens[-1], *draft])
    ]
    slots, local, inputs, positions = torch.tensor(rows, device=requests.device).T
    own = np.array([requests.req_id_to_index[name] for name, *_ in batch])
    lengths = np.array([len(tokens) + len(draft) for _, tokens, draft in batch])
    return LogitsContext(slots.int(), torch.tensor(own), own, local.int(), inputs.int(), positions, lengths)


def test_each_row_gets_its_own_tokens_and_strength(load, requests, passages, wide_model, tokenizer, texts):
    from vllm import SamplingParams

    processor, choose = load({"gramtable": {"table": str(passages), "strength": 0.8}}), random.Random(0)
    documents = [ids[:LENGTH] for ids in tokenizer(texts)["input_ids"] if len(ids) > 200]
    waiting = [
        (str(n), ids, choose.choice([1, 30, 140]), choose.choice([None, 0, 2])) for n, ids in enumerate(documents)
    ]
    running, preempted = [], 0
    with gramtable.open(passages) as table:
        references = {
            own: gramtable.logits_processor(table, model=str(wide_model[1]), strength=own) for own in (0.8, 2)
        }
        for _ in range(60):
            if running and choose.random() < 0.4:
                requests.remove_request((gone := running.pop(choose.randrange(len(running))))[0])
                if choose.random() < 0.5:
                    waiting.insert(choose.randrange(2), gone)
                    preempted += 1
            while waiting and len(running) < SLOTS and (not running or choose.random() < 0.6):
                name, ids, length, strength = joined = waiting.pop(0)
                requests.add_request(name, 1, ids[:length], 0, 10)
                params = SamplingParams(extra_args=None if strength is None else {"gramtable_strength": strength})
                assert processor.add_request(requests.req_id_to_index[name], params) == (strength != 0)
                running.append(joined)
            choose.shuffle(running)
            batch = [(name, ids[:length], ids[length:][: choose.randrange(4)]) for name, ids, length, _ in running]
            for name, tokens, _ in batch:  # vLLM does this in a Triton kernel. Old tokens stay beyond the end.
                requests.all_token_ids.gpu[requests.req_id_to_index[name], : len(tokens)] = torch.tensor(tokens)
            rows = [
                (tokens + draft[:size], 0.8 if strength is None else strength)
                for (_, tokens, draft), (*_, strength) in zip(batch, running, strict=True)
                for size in range(len(draft) + 1)
            ]
            bare = torch.randn(len(rows), VOCABULARY, generator=torch.Generator().manual_seed(len(rows)))
            bare[:, 7] = -torch.inf  # as a grammar leaves it
            found = processor.apply(bare.to(requests.device, copy=True), layout(requests, batch)).cpu()
            for (tokens, strength), before, after in zip(rows, bare, found, strict=True):
                expected = references[strength](tokens, before) if strength else before
                torch.testing.assert_close(after, expected, atol=5e-3 if strength else 0, rtol=0)
            running = [(name, ids, min(length + choose.randint(1, 3), 190), own) for name, ids, length, own in running]
    assert preempted > 5


def test_a_worker_opens_the_table_once(load, passages):
    from gramtable.engines.vllm import processor

    load(settings := {"gramtable": {"table": str(passages), "dram": "3MB"}})
    with overridden(processor, PhraseReader=None):
        assert load(settings)


def test_wrong_settings_are_explained(load, passages, texts, tmp_path):
    from tests.support import tiny

    for settings, message in (
        ({}, "--additional-config"),
        ({"gramtable": {"table": str(passages), "strenght": 1}}, "no setting 'strenght'"),
        ({"gramtable": {"table": str(passages), "methods": ["drafting"]}}, "the methods are"),
        ({"gramtable": {"table": str(tmp_path)}}, str(tmp_path)),
    ):
        with pytest.raises(gramtable.Error, match=message):
            load(settings)
    with pytest.raises(gramtable.Error, match="another tokenizer"):
        load(
            {"gramtable": {"table": str(passages)}},
            tiny.save(tmp_path, tiny.causal_model(), tiny.tokenizer(texts[:40])),
        )
