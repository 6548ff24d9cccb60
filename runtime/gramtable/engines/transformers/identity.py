"""Recognises a model by its weights, whatever it is called and in whichever precision it was loaded."""

from typing import Any

import numpy as np
import torch

from gramtable_schemas.calibration import Calibration

_SAMPLES = 16
_BFLOAT16_STEP = 2.0**-7
_FLOAT16_FLOOR = 1e-7


def weight_signature(model: Any) -> dict[str, list[float]]:
    signature = {}
    for name, weights in model.named_parameters():
        if weights.is_floating_point() and weights.element_size() > 1 and weights.numel() and not weights.is_meta:
            places = torch.arange(_SAMPLES) * (weights.numel() - 1) // (_SAMPLES - 1)
            signature[name] = weights.detach().reshape(-1)[places].float().tolist()
    return signature


def calibration_for(model: Any, calibrations: list[Calibration]) -> Calibration | None:
    """Parameters that quantisation or an adapter has replaced are passed over."""
    signature = weight_signature(model)

    def fits(calibration: Calibration) -> bool:
        shared = signature.keys() & calibration.signature.keys()
        ours, theirs = [signature[name] for name in shared], [calibration.signature[name] for name in shared]
        return bool(shared) and np.allclose(ours, theirs, rtol=_BFLOAT16_STEP, atol=_FLOAT16_FLOOR)

    return max(filter(fits, calibrations), key=lambda found: found.model == model.name_or_path, default=None)
