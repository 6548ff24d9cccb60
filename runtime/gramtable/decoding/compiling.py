"""Compiles a function to a kernel, for the types that its parameters are annotated with.

Numba checks no bounds, so a kernel checks every index that comes from a file or a caller.
"""

from collections.abc import Callable
from importlib.resources import files
from inspect import signature
from pickle import UnpicklingError
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
from numba import types
from numba.extending import intrinsic

from gramtable_schemas.arrays import Array
from gramtable_schemas.checksums import checksum

Function = TypeVar("Function", bound=Callable[..., Any])


def _read_only(dtype: Any, dimensions: int) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=True)


Bytes = Annotated[Array, _read_only(types.uint8, 1)]
Bytes2D = Annotated[Array, _read_only(types.uint8, 2)]
Words = Annotated[Array, _read_only(types.uint32, 1)]
Ints = Annotated[Array, _read_only(types.int64, 1)]
Ints2D = Annotated[Array, _read_only(types.int64, 2)]
Floats = Annotated[Array, _read_only(types.float32, 1)]
Floats2D = Annotated[Array, _read_only(types.float32, 2)]
WritableHashes = Annotated[Array, types.uint64[::1]]
WritableFloats = Annotated[Array, types.float32[::1]]
WritableFloats2D = Annotated[Array, types.float32[:, ::1]]
_INDEX_ARRAYS = [types.int64[::1], types.uint32[::1], types.uint8[::1], types.int64[:, ::1], types.int64[:, ::1]]
# `PhraseIndex.layout`
Layout = Annotated[tuple[Any, ...], types.Tuple(_INDEX_ARRAYS + [types.uint64[::1]] * 2 + [types.int64] * 4)]
Gate = Annotated[tuple[Any, ...], types.Tuple([types.int16[::1], types.float64])]  # `gate_of`

_SCALARS = {int: types.int64, float: types.float32}
# Sums may be reordered, so that they are vectorised. Infinities stay meaningful, because callers mask logits with them.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
# Numba's cache notices changes to a kernel's own file only, and not to the kernels and constants that it uses.
_FILES = [file for room in (__package__, "gramtable.phrases", "gramtable_schemas") for file in files(room).iterdir()]
_SOURCES = checksum(b"".join(sorted(file.read_bytes() for file in _FILES if file.name.endswith(".py"))))


class Malformed(Exception):
    """A kernel has met a value that no build writes, although its checksum matched."""


def _pointer_to(_typing: Any, address: Any) -> Any:
    """Turns an address into a pointer to bytes, inside a kernel."""
    pointer = types.CPointer(types.uint8)
    return pointer(address), lambda target, code, _, values: code.inttoptr(values[0], target.get_value_type(pointer))


pointer_to = intrinsic(_pointer_to)


def kernel(function: Function) -> Function:
    """Compiles the function now, or loads it from the cache, so that no token waits for the compiler."""
    hints = (parameter.annotation for parameter in signature(function).parameters.values())
    arguments = tuple(_SCALARS.get(hint) or get_args(hint)[1] for hint in hints)
    function.__qualname__ += f"_{_SOURCES[:8]}"
    try:
        return cast(Function, numba.njit(arguments, cache=True, **_OPTIONS)(function))
    except (RuntimeError, OSError, EOFError, UnpicklingError):  # no cache can be written, or a crash has cut its file
        return cast(Function, numba.njit(arguments, **_OPTIONS)(function))
