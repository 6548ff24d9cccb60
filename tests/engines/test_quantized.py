import copy

import pytest
import torch

import gramtable
from tests.support.loading import check_served_like

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("error:.*is not calibrated")]


@pytest.fixture
def table(folder_with_projection):
    with gramtable.open(folder_with_projection, dram=50_000) as opened:
        yield opened


def test_torchaos_int8_weights(model, table, ids):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(quantized := copy.deepcopy(model), Int8WeightOnlyConfig())
    assert type(quantized.lm_head.weight) is not torch.nn.Parameter
    check_served_like(quantized, model, table, ids, 0.05)


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_a_head_of_four_bits(model, table, ids, storage):
    from bitsandbytes.nn import Linear4bit

    quantized, head = (
        copy.deepcopy(model),
        Linear4bit(32, 600, False, torch.float32, quant_type="nf4", quant_storage=storage),
    )
    head.load_state_dict(model.lm_head.state_dict())
    quantized.lm_head = head.to("cpu")
    assert len(quantized.lm_head.weight) != 600
    check_served_like(quantized, model, table, ids, 0.05)
