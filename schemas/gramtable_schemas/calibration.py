"""A calibration side file: how far one model should trust one generation of a table."""

import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gramtable_schemas.arrays import Array
from gramtable_schemas.checksums import checksum, sealed, unsealed
from gramtable_schemas.errors import damaged

CALIBRATION_SUFFIX = ".calibration"
_SAMPLES = 16
_BFLOAT16_STEP, _FLOAT16_FLOOR = 2.0**-7, 1e-7
_METHOD = 1  # what the arrays mean


@dataclass(frozen=True)
class Calibration:
    table: str  # the manifest's fingerprint
    model: str
    signature: dict[str, list[float]]  # samples of the model's weights, by parameter name
    figures: dict[str, Any]
    arrays: dict[str, Array]

    @property
    def file_name(self) -> str:
        return checksum(json.dumps([self.model, self.signature]).encode()) + CALIBRATION_SUFFIX


def sampled_places(size: int) -> Array:
    """Chooses the values of a flattened parameter that a signature holds."""
    return np.arange(_SAMPLES) * (size - 1) // (_SAMPLES - 1)


def same_samples(first: ArrayLike, second: ArrayLike) -> bool:
    """Tells whether these are the same weights, in any precision of 16 bits or more."""
    return np.allclose(first, second, rtol=_BFLOAT16_STEP, atol=_FLOAT16_FLOOR)


def encode_calibration(calibration: Calibration) -> bytes:
    header = {name: value for name, value in vars(calibration).items() if name != "arrays"} | {"method": _METHOD}
    archive = io.BytesIO()
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **calibration.arrays}
    np.savez(archive, **members)
    return sealed(archive.getvalue())


def decode_calibration(data: bytes, path: object) -> Calibration | None:
    """Checks and decodes a file. Returns None for one that a later release made by another method."""
    if (archive := unsealed(data)) is None:
        raise damaged(path, "its checksum does not match (deleting it leaves that model uncalibrated)")
    arrays = dict(np.load(io.BytesIO(archive.data), allow_pickle=False))
    header = json.loads(arrays.pop("header").tobytes())
    if header["method"] > _METHOD:
        return None
    return Calibration(header["table"], header["model"], header["signature"], header["figures"], arrays)
