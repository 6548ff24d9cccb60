"""Compiles a function to a kernel, for the types that its parameters are annotated with.

Numba checks no bounds, so a kernel checks every index that comes from a file or a caller. Its cache notices changes to
a kernel's own file only, so a kernel calls none from another file.
"""

from array import array
from collections.abc import Callable
from inspect import signature
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
from numba import types

from gramtable_schemas.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


def _read_only(dtype: Any, dimensions: int) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=True)


Bytes2D = Annotated[Array, _read_only(types.uint8, 2)]
Shorts = Annotated[Array, _read_only(types.int16, 1)]
Words = Annotated[Array, _read_only(types.uint32, 1)]
Ints = Annotated[Array, _read_only(types.int64, 1)]
Ints2D = Annotated[Array, _read_only(types.int64, 2)]
Floats = Annotated[Array, _read_only(types.float32, 1)]
Floats2D = Annotated[Array, _read_only(types.float32, 2)]
Slots = Annotated["array[int]", numba.typeof(array("q"))]
WritableHashes = Annotated[Array, types.uint64[::1]]
WritableInts2D = Annotated[Array, types.int64[:, ::1]]
WritableFloats = Annotated[Array, types.float32[::1]]
WritableFloats2D = Annotated[Array, types.float32[:, ::1]]

_BUILT_IN = {int: types.int64, float: types.float32, bytearray: numba.typeof(bytearray())}
# Sums may be reordered, so that they are vectorised. Infinities stay meaningful, because callers mask logits with them.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


class Malformed(Exception):
    """A kernel has met a value that no build writes, although its checksum matched."""


def kernel(function: Function) -> Function:
    """Compiles the function now, or loads it from the cache, so that no token waits for the compiler."""
    hints = (parameter.annotation for parameter in signature(function).parameters.values())
    arguments = tuple(_BUILT_IN.get(hint) or get_args(hint)[1] for hint in hints)
    try:
        return cast(Function, numba.njit(arguments, cache=True, **_OPTIONS)(function))
    except (RuntimeError, OSError):  # neither the package's folder nor the user's cache can be written
        return cast(Function, numba.njit(arguments, **_OPTIONS)(function))
