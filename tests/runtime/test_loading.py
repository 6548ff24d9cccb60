"""Models as people load them: compiled, offloaded, quantized, wrapped, and with unusual heads."""

import numpy as np
import pytest
import torch
from accelerate import cpu_offload, dispatch_model
from transformers import AutoModelForCausalLM, CompileConfig, LlavaConfig, LlavaForConditionalGeneration

import gramtable
from gramtable.output.progress import Activity
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.config import CalibrateConfig
from tests.support import tiny
from tests.support.loading import EVERYTHING, check_served_like

pytestmark = pytest.mark.filterwarnings("error:.*is not calibrated")


@pytest.fixture
def table(folder_with_projection):
    with gramtable.open(folder_with_projection, dram=50_000, gpu=2000) as opened:
        yield opened


@pytest.fixture
def other(model_folder):
    return AutoModelForCausalLM.from_pretrained(model_folder)


def compiled(**options):
    config = CompileConfig(backend="eager", mode=None, **options)
    config._compile_all_devices = True
    return {"cache_implementation": "static", "compile_config": config}


def generated_logits(model, ids, **options):
    output = model.generate(ids, max_new_tokens=3, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(output.logits)


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"methods": "ngm"}], ids=str)
def test_a_compiled_graph_is_not_reused_across_attaching_and_detaching(model, other, table, ids, options):
    torch.compiler.reset()
    torch.testing.assert_close(generated_logits(model, ids, **compiled()), bare := generated_logits(model, ids))
    with gramtable.attach(model, table, **options):
        expected = generated_logits(model, ids)
        torch.testing.assert_close(generated_logits(model, ids, **compiled()), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(generated_logits(other, ids, **compiled()), bare)  # a twin shares the graphs
        torch.testing.assert_close(generated_logits(model, ids, **compiled()), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(generated_logits(model, ids, **compiled()), bare)
    assert (expected - bare).abs().max() > 0.01


@pytest.mark.long
@pytest.mark.parametrize("part", ["", "model", "model.layers.0"])
def test_a_part_that_was_compiled_before_attaching_gains_the_memory(model, other, table, ids, part):
    torch.compiler.reset()
    other.get_submodule(part).compile(backend="eager")
    bare = other(ids, use_cache=False).logits
    with gramtable.attach(model, table, **EVERYTHING), gramtable.attach(other, table, **EVERYTHING):
        torch.testing.assert_close(other(ids, use_cache=False).logits, model(ids).logits, atol=1e-4, rtol=0)
    assert torch.equal(other(ids, use_cache=False).logits, bare)


def test_a_full_graph_is_refused_with_the_reason(model, table, ids):
    with gramtable.attach(model, table):
        with pytest.raises(gramtable.Error, match="fullgraph=True"):
            model.generate(ids, max_new_tokens=2, **compiled(fullgraph=True))
        with pytest.raises(Exception, match="lookups run on the host"):
            torch.compile(model, backend="eager", fullgraph=True)(ids)


@pytest.mark.parametrize("away", ["lm_head", "model.embed_tokens", "model.norm", "all"])
def test_an_offloaded_model(model, other, table, ids, tmp_path, away):
    if away == "all":
        cpu_offload(other, "cpu")
    else:
        parts = ("model.embed_tokens", "model.rotary_emb", "model.layers", "model.norm", "lm_head")
        dispatch_model(other, dict.fromkeys(parts, "cpu") | {away: "disk"}, offload_dir=tmp_path)
    check_served_like(other, model, table, ids, 1e-4)
    assert any(weights.is_meta for weights in other.parameters())


@pytest.mark.filterwarnings("ignore:.*(torch.ao.quantization|quantize_per_tensor)")
def test_a_dynamically_quantized_model(model, table, ids):
    check_served_like(torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}), model, table, ids, 0.05)


def test_a_multimodal_wrapper_has_its_language_models_calibration(model, table, tokenizer, ids):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlavaConfig(
        vision_config=vision | {"model_type": "clip_vision_model", "image_size": 32}, text_config=model.config
    )
    wrapper = LlavaForConditionalGeneration(config).eval()
    wrapper.model.language_model.load_state_dict(model.model.state_dict())
    wrapper.lm_head.load_state_dict(model.lm_head.state_dict())
    check_served_like(wrapper, model, table, ids, 1e-4, tokenizer=tokenizer)


def cut_padding(model):
    """Pads the head, and cuts the padding off the logits, as some models do."""
    model.resize_token_embeddings(640, mean_resizing=False)
    bare = model.forward

    def forward(input_ids, attention_mask=None, **options):
        output = bare(input_ids, attention_mask, **options)
        output.logits = output.logits[..., : tiny.VOCAB_SIZE]
        return output

    model.forward = forward
    return model


@pytest.mark.long
def test_logits_that_are_narrower_than_the_head(model, other, table_copy, ids):
    with gramtable.open(table_copy) as table:
        calibration = calibrate(cut_padding(other), table.reader, CalibrateConfig(512), Activity("calibrate"))
        with gramtable.attach(other, table, methods="continuations"):
            logits = other(ids).logits
    assert calibration.figures["memory_perplexity"] < calibration.figures["bare_perplexity"] / 2
    assert logits.shape[-1] == len(calibration.arrays["bias"]) == tiny.VOCAB_SIZE
    assert torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids[:, 1:]) < model(ids, labels=ids).loss - 1


@pytest.mark.parametrize(
    ("architecture", "settings", "scale"),
    [("llama", {}, 1), ("granite", {"logits_scaling": 8.0}, 1 / 8), ("cohere", {"logit_scale": 0.0625}, 0.0625)],
)
def test_the_projection_is_fitted_with_the_logits_scale(table, architecture, settings, scale):
    model = tiny.causal_model(architecture, **settings)
    recording = Recording(model, table.reader, 512, Activity("calibrate"))
    np.testing.assert_allclose(recording.output_embeddings(), scale * model.lm_head.weight, atol=1e-7)
