"""vLLM is imported inside fixtures and tests, because only the environment of `make vllm-test` has it."""

import shutil

import pytest
from transformers import AutoModelForCausalLM

from gramtable_pipeline.cli.main import main
from tests.support import tiny


@pytest.fixture(scope="session", autouse=True)
def _vllm_stays_on_this_machine():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def wide_model(tmp_path_factory, tokenizer):
    """vLLM's attention has no kernel for the fixtures' narrow heads."""
    folder = tiny.save(tmp_path_factory.mktemp("wide"), tiny.causal_model(hidden_size=128, head_dim=64), tokenizer)
    return AutoModelForCausalLM.from_pretrained(folder), folder


@pytest.fixture(scope="session")
def passages(stored_folder, wide_model, tmp_path_factory):
    folder = shutil.copytree(stored_folder / "passage-table", tmp_path_factory.mktemp("vllm") / "table")
    assert main(["calibrate", str(folder), f"--model={wide_model[1]}", "--device=cpu"]) == 0
    return folder
