"""One matrix of a checkpoint, which may be split over many tensors, as the rows that a table stores."""

import glob
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from gramtable_pipeline.rows.checkpoint import Checkpoint, Tensor
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import MARKER
from gramtable_schemas.rows import Matrix, RowFormat

_DTYPES: dict[str, Any] = {
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_PART = re.compile(r"(?P<matrix>.*?)(?:\.(?:shard|part)_(?P<number>\d+))?(?:\.weight)?", re.DOTALL)
_SCALES = ("weight_scale", "weight_scale_inv", "scale")  # each is a multiplier, whatever its name
_USUAL_BLOCK = 128
_LISTED = 8


@dataclass(frozen=True)
class _Scales:
    """A factor for each block of `height` rows and `width` columns. The part begins at the row `first` of these."""

    tensor: Tensor
    height: int
    width: int
    first: int

    def of_rows(self, first: int, stop: int, columns: Array) -> Array:
        blocks = np.arange(self.first + first, self.first + stop) // self.height
        factors = self.tensor.numbers(blocks[0], blocks[-1] + 1).astype("<f4")
        chosen: Array = factors[np.ix_(blocks - blocks[0], columns // self.width)]
        return chosen


class StoredMatrix:
    def __init__(self, checkpoint: Checkpoint, name: str | None) -> None:
        self.checkpoint = checkpoint
        name, self._parts = _find(checkpoint, name)
        first = self._parts[0]
        if odd := [part for part in self._parts if (part.dtype, part.shape[1]) != (first.dtype, first.shape[1])]:
            raise Error(f"{first.name} and {odd[0].name} differ in dtype or width, so they are not one matrix.")
        if first.dtype not in _DTYPES:
            raise Error(f"{name} is {first.dtype}. A table holds these: {', '.join(_DTYPES)}.")
        self.rows, dim = sum(part.shape[0] for part in self._parts), first.shape[1]
        if not 0 < self.rows <= MARKER or not dim:
            raise Error(f"{name} is {self.rows:,} by {dim}. A table holds from 1 to {MARKER:,} rows.")
        self.name = name
        self._scales = self._find_scales(dim) if first.dtype.startswith("F8") else []
        shares = dim // math.gcd(dim, *(scales.width for scales in self._scales)) if self._scales else 0
        self.format = RowFormat(_DTYPES[first.dtype], dim, shares)

    def describe(self) -> Matrix:
        tensors = dict.fromkeys([*self._parts, *(scales.tensor for scales in self._scales)])
        return Matrix(self.name, {tensor.name: tensor.sample_checksum() for tensor in tensors})

    def pieces(self, size: int) -> Iterator[tuple[int, Array]]:
        """Yields at most `size` rows at a time, with the ID of the first."""
        done = 0
        for number, part in enumerate(self._parts):
            for first in range(0, part.shape[0], size):
                stop = min(first + size, part.shape[0])
                rows = part.rows(first, stop)
                if self._scales:
                    columns = np.arange(0, self.format.dim, self.format.dim // self.format.scales)
                    rows = np.hstack([rows, self._scales[number].of_rows(first, stop, columns).view(np.uint8)])
                yield done + first, rows
            done += part.shape[0]

    def _find_scales(self, dim: int) -> list[_Scales]:
        """Finds each part's own scales, or else those of the whole matrix."""
        shared, found, first = self._scales_of(self.name), [], 0
        for part in self._parts:
            own = self._scales_of(part.name.removesuffix(".weight"))
            if own:
                found.append(_Scales(own, *self._block(own, part.shape[0], dim), 0))
            elif shared:
                found.append(_Scales(shared, *self._block(shared, self.rows, dim), first))
            first += part.shape[0]
        if 0 < len(found) < len(self._parts):
            raise Error(f"Only {len(found)} of the {len(self._parts)} parts of {self.name} have their scales.")
        stray = [name for name in self.checkpoint.tensors if name.startswith(self.name) and "scale" in name]
        if stray and not found:
            raise Error(f"Can't tell what {stray[0]} scales. Scales are named {', '.join(_SCALES)}, beside weight.")
        return found

    def _scales_of(self, module: str) -> Tensor | None:
        names = [f"{module}.{scale}" for scale in _SCALES] + [f"{module}_scale", f"{module}_scale_inv"]
        return next(filter(None, map(self.checkpoint.tensors.get, names)), None)

    def _block(self, scales: Tensor, rows: int, dim: int) -> tuple[int, int]:
        declared = (self.checkpoint.setting("quantization_config") or {}).get("weight_block_size") or (0, 0)

        def side(length: int, factors: int, said: int) -> int:
            even = length // factors if factors and not length % factors else 0
            sizes = [size for size in (said, even, _USUAL_BLOCK) if size and -(-length // size) == factors]
            if not sizes or len(scales.shape) > 2:
                raise Error(f"The shape {list(scales.shape)} of {scales.name} doesn't divide {rows:,} rows of {dim}.")
            if factors > 1 and said not in sizes and len(set(sizes)) > 1:
                raise Error(
                    f"{scales.name} fits blocks of {even} and of {_USUAL_BLOCK}. Say which, as "
                    "quantization_config.weight_block_size in a config.json beside the checkpoint."
                )
            return sizes[0]

        down, across = (*scales.shape, 1, 1)[:2]
        return side(rows, down, declared[0]), side(dim, across, declared[1])


def _find(checkpoint: Checkpoint, wanted: str | None) -> tuple[str, list[Tensor]]:
    """Finds a matrix by its name, the end of its name, or a pattern that matches its parts."""
    tensors = sorted(checkpoint.tensors.values(), key=lambda tensor: _natural(tensor.name))
    matrices: dict[str, list[Tensor]] = {}
    for tensor in tensors:
        if len(tensor.shape) == 2 and "scale" not in tensor.name.rpartition(".")[2]:
            matrices.setdefault(_split(tensor.name)[0], []).append(tensor)
    if wanted and "*" in wanted:
        parts = [part for parts in matrices.values() for part in parts if fnmatchcase(part.name, wanted)]
        names = list(dict.fromkeys(_split(part.name)[0] for part in parts))
        if parts and all(_split(part.name)[1] is None for part in parts):
            name = names[0] if len(parts) == 1 else re.sub(r"[._]*\*.*", "", wanted)
            _check_complete(checkpoint, name, parts, wanted)
            return name, parts
    else:
        stem = _split(wanted or "")[0]
        names = [stem] if stem in matrices else [name for name in matrices if stem and name.endswith(f".{stem}")]
    if len(names) != 1:
        problem = f"{len(names) or 'no'} matrices named '{wanted}'" if wanted else "matrices that --tensor can name"
        raise Error(f"{checkpoint.path} has {problem}. {_listing({n: matrices[n] for n in names} or matrices)}")
    _check_complete(checkpoint, names[0], matrices[names[0]], f"{glob.escape(names[0])}.*")
    return names[0], matrices[names[0]]


def _check_complete(checkpoint: Checkpoint, name: str, parts: list[Tensor], pattern: str) -> None:
    """Refuses a matrix that lacks a part, which would shift every row after it."""
    numbers = [_split(part.name)[1] for part in parts]
    if set(numbers) == {None}:
        columns = zip(*(map(int, re.findall(r"\d+", part.name)) for part in parts), strict=False)
        has_gap = any(max(column) - min(column) >= len(set(column)) for column in columns)
    else:
        declared = checkpoint.setting("split_ngram_parts") if name.endswith("ngram_embedding") else None
        has_gap = numbers != list(range(max(len(parts), declared or 0)))
    if has_gap or any(fnmatchcase(other, pattern) for other in checkpoint.tensors_elsewhere()):
        raise Error(f"{checkpoint.path} has {len(parts)} parts of {name}, and lacks others. Give the whole folder.")


def _split(name: str) -> tuple[str, int | None]:
    found = _PART.fullmatch(name)
    assert found
    return found["matrix"], int(found["number"]) if found["number"] else None


def _natural(name: str) -> list[str]:
    """Makes a sort key by which shard_2 comes before shard_10."""
    return [piece.zfill(20) for piece in re.split(r"(\d+)", name)]


def _listing(matrices: dict[str, list[Tensor]]) -> str:
    shapes = {name: (sum(part.shape[0] for part in parts), parts[0].shape[1]) for name, parts in matrices.items()}
    largest = sorted(shapes.items(), key=lambda item: -math.prod(item[1]))[:_LISTED]
    lines = [f"\n  {name} ({rows:,} by {dim})" for name, (rows, dim) in largest]
    return f"The largest are:{''.join(lines)}" if lines else "None of its tensors has two dimensions."
