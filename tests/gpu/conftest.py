"""Each test here compares a device path with the CPU's result. `--device cpu` rehearses them without a GPU."""

import warnings
from contextlib import contextmanager

import pytest
import torch
from transformers import AutoModelForCausalLM


@pytest.fixture(scope="session", autouse=True)
def device(request):
    chosen = request.config.getoption("device")
    if chosen.startswith("cuda") and not torch.cuda.is_available():
        pytest.skip("torch finds no GPU on this machine")
    return chosen


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def on_device(model_folder, device):
    return AutoModelForCausalLM.from_pretrained(model_folder).to(device)


@pytest.fixture
def count_waits(device):
    """Gives a context that lists the calls in it which made the host wait for the GPU."""
    if not device.startswith("cuda"):
        pytest.skip("only CUDA reports its waits")

    @contextmanager
    def counting():
        waits = []
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
        waits += [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]

    return counting
