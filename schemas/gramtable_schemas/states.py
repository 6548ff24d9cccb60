"""A model's states as bytes, and the tokens that they come from."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_MOST_SCALED_TOGETHER = 32


class State(NamedTuple):
    """Both begin with an axis of layers, from the lowest."""

    conv: Array
    recurrent: Array


@dataclass(frozen=True)
class StateFormat:
    """`weights` has each parameter's checksums, in every precision in which it may be loaded."""

    model: str
    dtype: Literal["float32", "float16", "int8"]
    layers: int
    conv_shape: tuple[int, ...]
    recurrent_shape: tuple[int, ...]
    weights: dict[str, str]
    key_shape: tuple[int, ...] = ()  # of an attention model: heads, and values in each. It has no other shape.
    # What its chat template puts before and after a first turn.
    opening: str = ""
    closing: str = ""

    @property
    def scaled_together(self) -> int:
        """Counts the values of a key that share a scale, in int8."""
        return math.gcd(self.key_shape[1], _MOST_SCALED_TOGETHER)

    def record_bytes(self, tokens: int) -> int:
        """Measures the state after so many tokens, with those tokens."""
        if not self.key_shape:
            return 4 * (1 + tokens) + self.row_bytes
        values = 2 * self.layers * math.prod(self.key_shape) * tokens
        scales = values // self.scaled_together * (self.dtype == "int8")
        return 4 * (1 + tokens) + 2 * scales + values * np.dtype(self.dtype).itemsize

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


def with_tokens(tokens: ArrayLike, *pieces: Any) -> bytes:
    """Makes a record of some tokens and what belongs to them: their text, or the state after them."""
    return b"".join([np.append(np.size(tokens), tokens).astype("<u4").tobytes(), *pieces])


def split_tokens(record: bytes | Array) -> tuple[tuple[int, ...], Array]:
    data = np.frombuffer(record, np.uint8)
    end = 4 * (1 + int(data[:4].view("<u4")[0]))
    return tuple(data[4:end].view("<u4").tolist()), data[end:]


def decode_chunk(record: bytes) -> tuple[tuple[int, ...], str]:
    tokens, text = split_tokens(record)
    return tokens, text.tobytes().decode()
