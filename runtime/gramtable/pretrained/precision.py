"""Runs matrix products as fast as the hardware allows: in fewer bits, or through oneDNN."""

from functools import partial
from typing import Any

import torch
from torch import nn

_INT8_MOST = 127


def supported(precision: str, device: str) -> str:
    """Returns `precision`, or the next wider one that the device does not have to emulate."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)() if device == "cpu" else {}
    if precision == "int8" and features.get("avx512_vnni"):
        return "int8"
    is_ampere = torch.device(device).type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    is_native = is_ampere or features.get("avx512_bf16") or features.get("amx_bf16")
    return "bfloat16" if is_native and precision != "float32" else "float32"


class Int8Linear(nn.Module):
    """A linear layer that multiplies in int8.

    Each token has a scale of its own. torch's dynamic quantization shares one over the batch, which is far less
    accurate, and makes a text's vector depend on its neighbours.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self._scales = _quantized(linear.weight.detach().float())
        self._bias = torch.zeros(()) if linear.bias is None else linear.bias.detach().float()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, scales = _quantized(inputs.reshape(-1, inputs.shape[-1]))
        outputs = torch._int_mm(rows, self.weight.T).float().mul_(scales).mul_(self._scales.T).add_(self._bias)
        return outputs.view(*inputs.shape[:-1], -1).to(inputs.dtype)


def _quantized(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(1, keepdim=True).clamp_min(1e-9) / _INT8_MOST
    return (rows / scales).round_().to(torch.int8), scales


def quantize(model: Any) -> None:
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))


def use_onednn(model: Any) -> None:
    """Has oneDNN multiply in the float32 layers on the CPU, which then take no gradients.

    torch's default is MKL. On AMD's processors that is a third as fast, and checking a draft costs it two steps.
    """
    for layer in model.modules() if torch.backends.mkldnn.is_available() else ():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layer.weight.data = layer.weight.data.T.contiguous().T  # the order in which it reads them
            layer.forward = partial(_onednn_linear, layer)  # type: ignore[method-assign]


def _onednn_linear(layer: nn.Linear, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
