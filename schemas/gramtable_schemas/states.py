"""Recurrent states as rows of bytes, and the chunks of text that they come from."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error


class State(NamedTuple):
    """Both begin with an axis of layers, from the lowest."""

    conv: Array
    recurrent: Array


@dataclass(frozen=True)
class StateFormat:
    """`weights` has each parameter's checksums, in every precision in which it may be loaded."""

    model: str
    dtype: Literal["float32", "float16"]
    layers: int
    conv_shape: tuple[int, ...]
    recurrent_shape: tuple[int, ...]
    weights: dict[str, str]

    @property
    def row_bytes(self) -> int:
        values = math.prod(self.conv_shape) + math.prod(self.recurrent_shape)
        return self.layers * values * np.dtype(self.dtype).itemsize


def encode_state(state: State, state_format: StateFormat) -> Array:
    with np.errstate(over="ignore"):
        values = np.concatenate([part.reshape(-1) for part in state]).astype(state_format.dtype, copy=False)
    if not np.isfinite(values).all():
        raise Error(f"The model reached a state that {state_format.dtype} can't hold. Use float32, or check the model.")
    return values.view(np.uint8)


def decode_state(row: Array, state_format: StateFormat) -> State:
    layers, shape = state_format.layers, state_format.conv_shape
    conv, recurrent = np.split(row.view(state_format.dtype), [layers * math.prod(shape)])
    return State(conv.reshape(layers, *shape), recurrent.reshape(layers, *state_format.recurrent_shape))


def encode_chunk(tokens: Array, text: str) -> bytes:
    return np.append(len(tokens), tokens).astype("<u4").tobytes() + text.encode()


def decode_chunk(record: bytes) -> tuple[tuple[int, ...], str]:
    length = int.from_bytes(record[:4], "little")
    return tuple(np.frombuffer(record, "<u4", length, 4).tolist()), record[4 * (1 + length) :].decode()
