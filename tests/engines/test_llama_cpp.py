import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import gramtable
from gramtable.engines.attachment import overridden
from gramtable.engines.transformers.identity import weight_signature
from tests.support import tiny
from tests.support.processors import own_processor
from tests.support.serving import WHEN

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("error:.*is not calibrated")]
METHODS = ("continuations", "recall", "back_off")


def complete(llama, prompt, tokens=40, **options):
    return llama(prompt, max_tokens=tokens, **{"temperature": 0} | options)["choices"][0]["text"]


def counted(llama, *args, **options):
    sizes, decode = [], llama._ctx.decode
    with overridden(llama._ctx, decode=lambda batch: sizes.append(batch.n_tokens()) or decode(batch)):
        return complete(llama, *args, **options), sizes


@pytest.mark.parametrize("options", [{}, {"strength": 0.4, "prefetch": None}, {"methods": "continuations"}], ids=str)
def test_logits_are_those_of_transformers(load_llama, model, passages, tokenizer, texts, options):
    llama, tokens = load_llama(logits_all=True, n_batch=64), max(tokenizer(texts)["input_ids"], key=len)[:200]
    with gramtable.attach(model, passages, **options), gramtable.attach(llama, passages, **options):
        llama.eval(tokens[:150])
        for token in tokens[150:]:
            llama.eval([token])
        expected = model(torch.tensor([tokens])).logits[0]
    np.testing.assert_allclose(llama.scores[:200], expected, atol=0.01)
    assert (expected - model(torch.tensor([tokens])).logits[0]).abs().max() > 1


def test_a_label_gets_its_answer_and_detaching_restores_the_model(load_llama, passages):
    llama = load_llama()
    attributes, bare = (dict(vars(llama)), dict(vars(llama._ctx))), complete(llama, "Return the", 1)
    with gramtable.attach(llama, passages, methods=(*METHODS, "drafting")):
        assert complete(llama, "Return the", 1) != bare  # although llama.cpp holds this prompt's logits
        assert complete(llama, f"Q: {WHEN}\nA:").startswith(" 1874\n")
        complete(llama, "Return the", 1)
        with pytest.raises(gramtable.Error, match="already has a table"):
            gramtable.attach(llama, passages)
    assert complete(llama, "Return the", 1) == bare
    assert [vars(llama).keys(), vars(llama._ctx).keys(), llama.draft_model] == [*map(dict.keys, attributes), None]


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.0, "seed": 5}], ids=str)
@pytest.mark.parametrize("loading", [{}, {"n_batch": 8}, {"logits_all": True}, {"n_ctx": 256}], ids=str)
def test_drafting_changes_no_token_and_saves_steps(load_llama, passages, texts, sampling, loading):
    llama, results = load_llama(**loading), []
    prompts = [text[:60] for text in texts if len(text) > 300][:4]
    for methods in (METHODS, (*METHODS, "drafting")):
        with gramtable.attach(llama, passages, methods=methods):
            results.append(
                [counted(llama, prompt, 300 if "n_ctx" in loading else 60, **sampling) for prompt in prompts]
            )
    (plain, plain_steps), (drafted, steps) = (zip(*own, strict=True) for own in results)
    assert drafted == plain
    assert sum(map(len, steps)) < sum(map(len, plain_steps))


def test_a_call_with_its_own_processor_is_not_drafted_and_a_grammar_holds(load_llama, passages, texts):
    from llama_cpp import LlamaGrammar

    llama, prompt = load_llama(), max(texts, key=len)[:90]
    with gramtable.attach(llama, passages, methods=(*METHODS, "drafting")):
        assert set(counted(llama, prompt, 20, logit_bias={5: -9.0})[1][1:]) == {1}
        digits = LlamaGrammar.from_string("root ::= [0-9]{12}", verbose=False)
        assert complete(llama, prompt, grammar=digits).isdecimal()


def test_the_plain_logits_processor_works_too(load_llama, table, texts):
    llama = load_llama()
    processed = complete(llama, texts[0][:60], logits_processor=[own_processor(table)])
    with gramtable.attach(llama, table):
        assert complete(llama, texts[0][:60]) == processed


def test_a_quantized_gguf_finds_its_own_calibration_among_near_ones(load_llama, model, tokenizer, table, tmp_path):
    import gguf

    from gramtable.engines.llama_cpp.identity import calibration_for
    from tests.support.ggufs import write_gguf

    (base,) = table.reader.generation.calibrations()
    paths = [write_gguf(tmp_path / "base.gguf", model, tokenizer, gguf.GGMLQuantizationType.Q4_0)]
    torch.manual_seed(0)
    for layer in model.model.layers:  # as a merged adapter does, which leaves the norms alone
        layer.mlp.up_proj.weight += 0.01 * torch.randn_like(layer.mlp.up_proj.weight)
    tuned = replace(base, model="tuned", signature=weight_signature(model))
    paths.append(write_gguf(tmp_path / "tuned.gguf", model, tokenizer, gguf.GGMLQuantizationType.Q8_0))
    for calibrations in ([base, tuned], [tuned, base]):
        assert [calibration_for(load_llama(path), calibrations).model for path in paths] == [base.model, "tuned"]
    stranger = load_llama(write_gguf(tmp_path / "stranger.gguf", tiny.causal_model(seed=3), tokenizer))
    with pytest.warns(UserWarning, match="gramtable calibrate"), gramtable.attach(stranger, table):
        assert complete(stranger, "Return the")


def test_misuse_is_refused(load_llama, model, table, texts, tmp_path):
    from tests.support.ggufs import write_gguf

    other = load_llama(write_gguf(tmp_path / "other.gguf", model, tiny.tokenizer(texts[:40])))
    for llama, options, message in (
        (other, {}, "another vocabulary"),
        (load_llama(embedding=True), {}, "embedding=False"),
        (load_llama(), {"methods": ("continuations", "vectors")}, "no hidden states"),
        (load_llama(), {"methods": gramtable.NGM()}, "no hidden states"),
        (load_llama(), {"layer": 1}, "no hidden states"),
        (load_llama(), {"prefetch": "early_exit"}, "'known' or None"),
        (load_llama(), {"methods": "recall"}, "has no passages"),
        (load_llama(), {"strength": -1}, "strength must be"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            gramtable.attach(llama, table, **options)
        assert "decode" not in vars(llama._ctx)


def test_it_needs_no_torch(tiny_gguf, stored_folder, tmp_path):
    program = f"""
import sys
sys.modules.update(torch=None, transformers=None)
import gramtable, llama_cpp
llama = llama_cpp.Llama({tiny_gguf!r}, verbose=False)
gramtable.attach(llama, gramtable.open(sys.argv[1]), methods=("continuations", "recall", "drafting"))
print(llama("Q: When was the lighthouse of Skerrow built? A:", temperature=0))
"""
    folder = shutil.copytree(stored_folder / "passage-table", tmp_path / "table")
    assert "1874" in subprocess.check_output([sys.executable, "-c", program, folder], text=True)
