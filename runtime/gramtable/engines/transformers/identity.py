"""Recognises a model by its weights, whatever it is called and however it was loaded."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from gramtable.engines.transformers.architecture import is_plain
from gramtable_schemas.calibration import Calibration, same_samples, sampled_places

_WRAPPERS = ("model", "language_model", "text_model")  # parts of a name that tell only what the weights are inside


def weight_signature(model: Any) -> dict[str, list[float]]:
    """Samples each parameter. Those that quantization has replaced are passed over."""
    return {
        name: weights.detach().reshape(-1)[sampled_places(weights.numel())].float().tolist()
        for name, weights in _loaded_parameters(model)
        if is_plain(weights) and weights.numel()
    }


def _loaded_parameters(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the parameters, and loads those that accelerate has offloaded, a module at a time."""
    yield from model.named_parameters()
    for prefix, module in model.named_modules():
        if hasattr(module, "_hf_hook"):
            from accelerate.utils import align_module_device, has_offloaded_params

            if has_offloaded_params(module):
                with align_module_device(module, "cpu"):
                    yield from module.named_parameters(prefix)


def calibration_for(model: Any, calibrations: list[Calibration]) -> Calibration | None:
    """Finds the calibration that agrees with the model on all the parameters that both have."""
    signature = _unwrapped(weight_signature(model))

    def fits(calibration: Calibration) -> bool:
        known = _unwrapped(calibration.signature)
        shared = signature.keys() & known.keys()
        ours, theirs = [signature[name] for name in shared], [known[name] for name in shared]
        return bool(shared) and same_samples(ours, theirs)

    return max(filter(fits, calibrations), key=lambda found: found.model == model.name_or_path, default=None)


def _unwrapped(signature: Mapping[str, list[float]]) -> dict[tuple[str, ...], list[float]]:
    return {tuple(part for part in name.split(".") if part not in _WRAPPERS): own for name, own in signature.items()}
