"""Engram's addressing: from tokens to the rows of a hashed n-gram matrix."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import count
from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from gramtable_schemas import typed
from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import BOUNDARY


@dataclass(frozen=True)
class Hashing:
    """Head `h` owns the next `sizes[h]` rows, and hashes the last `orders[h]` tokens' classes into them.

    The class `pad` stands for what lies before a text's start. With `pad_restarts`, it also ends a text.
    With no `classes`, each token is its own.
    """

    multipliers: tuple[int, ...]
    orders: tuple[int, ...]
    sizes: tuple[int, ...]
    pad: int = 0
    pad_restarts: bool = False
    classes: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        is_sound = (
            len(self.orders) == len(self.sizes) > 0
            and all(0 < order <= len(self.multipliers) for order in self.orders)
            and all(0 < number < 1 << 63 for number in (*self.multipliers, *self.sizes))
        )
        if not is_sound:
            raise Error(
                "A hashing needs an order and a size for each head, and a multiplier for each token of the highest "
                "order. All are above 0 and below 2**63."
            )

    @property
    def rows(self) -> int:
        return sum(self.sizes)

    def addresses(self, token_ids: ArrayLike) -> Array:
        """Returns the rows for tokens `[..., n]`, as `[..., n, heads]`. The token -1 parts two texts."""
        places, sizes, firsts = self._heads
        rows: Array = self.mixes(self.windows(token_ids))[..., places] % sizes + firsts
        return rows

    def mixes(self, windows: Array) -> Array:
        """Returns the hash of each order, from 1."""
        return np.bitwise_xor.accumulate(windows * np.array(self.multipliers), axis=-1)

    def windows(self, token_ids: ArrayLike) -> Array:
        """Returns `[..., n, multipliers]`: the class of each token, and then those of the tokens before it."""
        tokens = np.atleast_1d(token_ids.cpu() if hasattr(token_ids, "cpu") else token_ids)
        if tokens.size and (tokens.dtype.kind not in "iu" or tokens.min() < BOUNDARY):
            raise Error("Token IDs must be integers from 0, or -1 between two texts.")
        if self.classes and tokens.max(initial=0) >= len(self.classes):
            raise Error(f"The token {tokens.max()} is beyond the {len(self.classes):,} that this hashing knows.")
        tokens = tokens.astype(np.int64)
        ends = tokens == BOUNDARY
        classes = np.where(ends, self.pad, self._classes[tokens] if self.classes else tokens)
        if self.pad_restarts:
            ends = classes == self.pad
        windows = np.full((*tokens.shape, len(self.multipliers)), self.pad, np.int64)
        windows[..., 0] = classes
        for back in range(1, len(self.multipliers)):
            windows[..., 1:, back] = np.where(ends[..., :-1], self.pad, windows[..., :-1, back - 1])
        return windows

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def _classes(self) -> Array:
        return np.array(self.classes, np.int64)

    @cached_property
    def _heads(self) -> tuple[Array, Array, Array]:
        sizes = np.array(self.sizes, np.int64)
        return np.array(self.orders) - 1, sizes, offsets_of(sizes)[:-1]


def decode_hashing(data: bytes, source: object) -> Hashing:
    try:
        return typed.load(Hashing, json.loads(data), "hashing")
    except ValueError as error:
        raise Error(f"{source} is not a hashing: {error}. Write one with gramtable.Hashing.to_json.") from error


def orders_of(max_order: int, heads: int) -> tuple[int, ...]:
    return tuple(order for order in range(2, max_order + 1) for _ in range(heads))


def qwen_hashing(multipliers: list[int], sizes: list[int], stop_token: int | list[int]) -> Hashing:
    """Makes the hashing of `qwen4_exp` and models like it from their buffers. They have no classes."""
    orders = orders_of(len(multipliers), len(sizes) // max(1, len(multipliers) - 1))
    pad = stop_token[0] if isinstance(stop_token, list) else stop_token
    return Hashing(tuple(multipliers), orders, tuple(sizes), pad, pad_restarts=True)


def primes_from(least: int) -> Iterator[int]:
    return (n for n in count(max(2, least)) if (n % np.arange(2, isqrt(n) + 1)).all())
