"""The engines are imported inside fixtures and tests, because only `make engines-test` installs them."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import gramtable


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def tiny_gguf(model_folder, tokenizer, tmp_path_factory):
    from tests.support.ggufs import write_gguf

    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    return write_gguf(path, AutoModelForCausalLM.from_pretrained(model_folder), tokenizer)


@pytest.fixture(scope="session")
def load_llama(tiny_gguf):
    from llama_cpp import GGML_TYPE_F32, Llama

    exact = {"type_k": GGML_TYPE_F32, "type_v": GGML_TYPE_F32}
    return lambda path=tiny_gguf, **options: Llama(str(path), verbose=False, n_threads=1, **exact | options)


@pytest.fixture
def passages(stored_folder):
    with gramtable.open(stored_folder / "passage-table", dram=100_000) as opened:
        yield opened
