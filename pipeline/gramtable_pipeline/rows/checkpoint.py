"""The tensors of a safetensors checkpoint, read a few rows at a time.

The safetensors package can't give bfloat16 or FP8 without torch, and maps whole files into the process.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gramtable_pipeline.writing.files import stamp_of
from gramtable_schemas.arrays import Array
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error
from gramtable_schemas.rows import sampled_rows

_INDEX_NAME = "model.safetensors.index.json"
_MOST_HEADER_BYTES = 100 << 20
_VALUE_BYTES = {"F64": 8, "I64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1, "F8_E8M0": 1}
_NUMPY_TYPES = {"F64": "<f8", "I64": "<i8", "F32": "<f4", "I32": "<i4", "F16": "<f2"}


@dataclass(frozen=True)
class Tensor:
    name: str
    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int

    def rows(self, first: int, stop: int) -> Array:
        """Reads the bytes of a range of rows."""
        row_bytes = math.prod(self.shape[1:]) * _VALUE_BYTES[self.dtype]
        data = np.fromfile(self.path, np.uint8, (stop - first) * row_bytes, offset=self.start + first * row_bytes)
        if len(data) < (stop - first) * row_bytes:
            raise Error(f"{self.path} ends inside {self.name}. Download or copy it again.")
        return data.reshape(stop - first, row_bytes)

    def sample_checksum(self) -> str:
        return checksum(b"".join(self.rows(row, row + 1).tobytes() for row in sampled_rows(math.prod(self.shape[:1]))))

    def numbers(self, first: int = 0, stop: int | None = None) -> Array:
        if self.dtype not in (*_NUMPY_TYPES, "BF16", "F8_E8M0"):
            raise Error(f"{self.name} is {self.dtype}, which gramtable can't read as plain numbers.")
        data = self.rows(first, math.prod(self.shape[:1]) if stop is None else stop)
        if self.dtype == "BF16":
            return np.asarray(data.view("<u2").astype("<u4") << 16).view("<f4")
        if self.dtype == "F8_E8M0":
            powers: Array = np.ldexp(np.float32(1), data.astype(np.int32) - 127)
            return powers
        return data.view(_NUMPY_TYPES[self.dtype])


class Checkpoint:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise Error(f"There is no checkpoint at {path}. Give a .safetensors file or a folder of them.")
        self.path, self.folder = path, path if path.is_dir() else path.parent
        self._index: dict[str, str] = _json_of(self.folder / _INDEX_NAME).get("weight_map", {})
        self.files = self._listed_files() if path.is_dir() or path.name == _INDEX_NAME else [path]
        self._stamps = list(map(stamp_of, self.files))
        self.tensors: dict[str, Tensor] = {}
        for tensor in (tensor for file in self.files for tensor in _tensors_of(file)):
            if twin := self.tensors.get(tensor.name):
                raise Error(f"Both {twin.path} and {tensor.path} have {tensor.name}. Give the file that you mean.")
            self.tensors[tensor.name] = tensor

    def _listed_files(self) -> list[Path]:
        files = sorted({self.folder / name for name in self._index.values()} or self.folder.glob("[!.]*.safetensors"))
        if not files:
            raise Error(f"{self.folder} has no .safetensors file. Save the model in that format first.")
        if missing := [file for file in files if not file.exists()]:
            raise Error(f"{missing[0]} is missing, though {_INDEX_NAME} lists it. Finish the download.")
        return files

    def tensors_elsewhere(self) -> list[str]:
        """Lists the tensors that the other files hold, if this is one file of several."""
        return [name for name in self._index if name not in self.tensors and self.path.name in self._index.values()]

    def setting(self, name: str) -> Any:
        """Reads a setting from `config.json`, and by preference from its text model's part."""
        config = _json_of(self.folder / "config.json")
        return (config.get("text_config") or {}).get(name, config.get(name))

    def check_unchanged(self) -> None:
        if list(map(stamp_of, self.files)) != self._stamps:
            raise Error(f"{self.path} changed while it was being packed. Pack it again.")


def _json_of(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise Error(f"{path} is not a JSON object. Download or copy it again.") from error


def _tensors_of(path: Path) -> list[Tensor]:
    """Lists a safetensors file's tensors.

    A file is the length of its JSON header, the header, and the tensors' bytes.
    """
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        text = file.read(length) if length <= _MOST_HEADER_BYTES else b""
    tensors = []
    try:
        for name, entry in json.loads(text).items():
            if name == "__metadata__":
                continue
            dtype, shape, (start, stop) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
            is_sized = dtype not in _VALUE_BYTES or stop - start == math.prod(shape) * _VALUE_BYTES[dtype]
            if not is_sized or not all(type(number) is int and number >= 0 for number in (start, *shape)):
                raise ValueError(name)
            if 8 + length + stop > path.stat().st_size:
                raise Error(f"{path} ends before {name} does. Download or copy it again.")
            tensors.append(Tensor(name, path, dtype, shape, 8 + length + start))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Error(f"{path} is not a safetensors file, or is damaged. Pickled checkpoints can't be packed.") from error
    return tensors
