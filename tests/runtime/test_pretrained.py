from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from transformers.models.auto import tokenization_auto

import gramtable
from gramtable.pretrained.models import load_model
from gramtable.pretrained.precision import supported, use_onednn
from gramtable.pretrained.tokenizer import load_tokenizer


@pytest.mark.parametrize("device", ["mps", "xpu:0"])
def test_precision_asks_cuda_about_no_other_device(device):
    assert supported("bfloat16", device) == "float32"


@torch.no_grad()
def test_onednn_changes_no_weight_and_no_logit(model_folder, ids):
    bare, fast = load_model(str(model_folder), "cpu"), load_model(str(model_folder), "cpu")
    use_onednn(fast)
    assert all(map(torch.equal, bare.parameters(), fast.parameters()))
    torch.testing.assert_close(fast(ids).logits, bare(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.fixture
def mistral3(tokenizer, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"model_type": "mistral", "vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 8, **sizes}
    config = transformers.Mistral3Config(text_config=text, vision_config={"model_type": "pixtral", **sizes})
    transformers.Mistral3ForConditionalGeneration(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return str(tmp_path)


@pytest.mark.filterwarnings("ignore:.*not calibrated")
def test_a_mistral3_model_loads_and_takes_a_table(mistral3, table, ids):
    bare = (model := load_model(mistral3, "cpu"))(ids).logits
    with gramtable.attach(model, table):
        assert not torch.equal(model(ids).logits, bare)


def test_mistrals_own_tokenizer_is_not_taken_where_mistral_common_is_installed(mistral3, tokenizer, monkeypatch):
    def is_asked_for(*_, mistral_format=None, **__):
        assert mistral_format is False

    monkeypatch.setitem(tokenization_auto.TOKENIZER_MAPPING_NAMES, "mistral3", "MistralCommonBackend")
    monkeypatch.setattr(tokenization_auto, "_use_mistral_format", is_asked_for)
    assert load_tokenizer(mistral3).get_vocab() == tokenizer.get_vocab()


@pytest.mark.parametrize("name", ["", "/no/such/folder"])
def test_a_model_whose_tokenizer_is_unknown_is_refused_until_it_is_given(model, table, tokenizer, name):
    model.name_or_path = name
    with pytest.raises(gramtable.Error, match="Pass tokenizer="):
        gramtable.attach(model, table)
    gramtable.attach(model, table, tokenizer=tokenizer).detach()


def test_models_that_threads_load_at_once_keep_their_tied_weights(mamba_folders):
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(load_model, [str(mamba_folders["mamba"])] * 24))
    models.append(load_model(str(mamba_folders["mamba"])))
    assert all(model.lm_head.weight is model.backbone.embeddings.weight for model in models)
