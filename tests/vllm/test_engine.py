"""A whole vLLM, on whatever device it was built for, with the runner that it chooses."""

import openai
import pytest
import torch

import gramtable
from tests.support.serving import WHEN, served, user

pytestmark = pytest.mark.vllm
BLOCK = 32
SMALL = {"dtype": "float32", "max_model_len": 512, "enforce_eager": True, "kv_cache_memory_bytes": 1 << 26}


def test_requests_that_join_leave_and_are_preempted_get_what_transformers_gives(wide_model, passages, texts, tokenizer):
    from vllm import LLM, SamplingParams

    model, folder = wide_model
    prompts = [ids[: 20 + 3 * number] for number, ids in enumerate(tokenizer(texts)["input_ids"]) if len(ids) > 150][:9]
    strengths, lengths = [None, 0, 0.5] * 3, range(90, 9, -10)
    expected = []
    with gramtable.open(passages) as table:
        for prompt, strength, length in zip(prompts, strengths, lengths, strict=True):
            with gramtable.attach(model, table, strength=1 if strength is None else strength):
                output = model.generate(torch.tensor([prompt]), max_new_tokens=length, eos_token_id=None)
            expected.append(output[0, len(prompt) :].tolist())
    engine = LLM(
        str(folder),
        logits_processors=["gramtable:VLLMLogitsProcessor"],
        additional_config={"gramtable": {"table": str(passages)}},
        **SMALL | {"max_model_len": 8 * BLOCK},
        block_size=BLOCK,
        num_gpu_blocks_override=10,
        max_num_seqs=4,
        disable_log_stats=False,
    )
    asked = [
        SamplingParams(
            temperature=0,
            max_tokens=length,
            ignore_eos=True,
            extra_args=(own is not None and {"gramtable_strength": own}) or None,
        )
        for own, length in zip(strengths, lengths, strict=True)
    ]
    outputs = engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], asked)
    assert [list(output.outputs[0].token_ids) for output in outputs] == expected
    assert next(metric.value for metric in engine.get_metrics() if metric.name == "vllm:num_preemptions") > 0


def test_it_is_served_with_a_strength_for_each_request(wide_model, passages, tmp_path):
    name = str(wide_model[1])
    options = "--max-model-len=512", "--enforce-eager", f"--kv-cache-memory-bytes={1 << 26}"
    arguments = passages, "--model", name, "--dtype", "float32"
    with served(tmp_path / "log", *arguments, engine_options=options, patience=400) as client:

        def complete(**options):
            body = {"vllm_xargs": options}
            return (
                client.completions.create(model=name, prompt=f"Q: {WHEN}\nA:", temperature=0, extra_body=body)
                .choices[0]
                .text
            )

        assert client.chat.completions.create(model=name, messages=[user(WHEN)], max_tokens=4).sources
        assert "1874" not in complete(gramtable_strength=0)
        with pytest.raises(openai.BadRequestError, match="gramtable_strength must be a number from 0 to 3"):
            complete(gramtable_strength="much")
        assert "1874" in complete()
