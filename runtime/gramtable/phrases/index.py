"""Finds phrase IDs by their tokens. The hot keys are in memory, and the rest in LMDB."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import lmdb
import numpy as np

from gramtable.phrases.leaves import BYTES_PER_LEAF, Leaves
from gramtable.phrases.shards import close_shards, open_shard
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import BLOCK_BYTES
from gramtable_schemas.errors import Error, damaged
from gramtable_schemas.keys import ID_DTYPE, MARKER, MAX_PHRASE_TOKENS, encode_tokens
from gramtable_schemas.manifest import Index

_BYTES_PER_HOT_KEY = 150
_MOST_HOT_KEYS = 1 << 17  # more would slow opening, and spare few lookups
_HEADS = [bytes([length]) for length in range(MAX_PHRASE_TOKENS + 1)]
_NO_IDS = [np.full(length, MARKER, ID_DTYPE).tobytes() for length in range(MAX_PHRASE_TOKENS + 1)]


class Probe(NamedTuple):
    """Some positions of a token stream, ready to be looked up."""

    encoded: bytes  # the tokens, as keys have them
    stops: Sequence[int]  # where each position's token ends in `encoded`
    reaches: list[int]  # the most tokens that a phrase could have there


class PhraseIndex:
    """Walks back from a position until the first miss, which works because every suffix of a key is a key too."""

    def __init__(self, generation: Generation, index: Index, vocab_size: int, dram_bytes: int) -> None:
        if not (0 < index.max_order <= MAX_PHRASE_TOKENS >= index.longest > 0 and 2 <= index.token_bytes <= 4):
            raise damaged(generation.folder, "its manifest describes keys that no index has")
        self.max_order, self.longest, self.token_bytes = index.max_order, index.longest, index.token_bytes
        self.vocab_size, self._folder = vocab_size, generation.folder
        self._splits = [bytes.fromhex(shard.first_key) for shard in index.shards[1:]]
        self._shards = [open_shard(generation, shard) for shard in index.shards]
        self._hot: dict[bytes, bytes] = {}
        self._pages, self._entries = (
            sum(shard.size for shard in index.shards) // BLOCK_BYTES,
            generation.manifest.entries,
        )
        leaves, self.hot_keys = self._affordable(dram_bytes)
        self._leaves = Leaves(
            (generation.descriptor(shard), bytes.fromhex(shard.first_key)) for shard in index.shards if leaves
        )

    def _affordable(self, dram_bytes: int) -> tuple[int, int]:
        """Counts the leaves, of which it holds all or none, and the hot keys that fit in the budget."""
        leaves = self._pages * (self._pages * BYTES_PER_LEAF <= dram_bytes)
        return leaves, min((dram_bytes - leaves * BYTES_PER_LEAF) // _BYTES_PER_HOT_KEY, _MOST_HOT_KEYS, self._entries)

    def bytes_within(self, dram_bytes: int) -> int:
        leaves, hot_keys = self._affordable(dram_bytes)
        return leaves * BYTES_PER_LEAF + hot_keys * _BYTES_PER_HOT_KEY

    @property
    def resident_bytes(self) -> int:
        return len(self._leaves) * BYTES_PER_LEAF + len(self._hot) * _BYTES_PER_HOT_KEY

    def hold(self, phrases: Ragged) -> None:
        """Takes the tokens of the next phrases in ID order, until it has `hot_keys`."""
        encoded, stops = (
            encode_tokens(phrases.values, self.token_bytes).tobytes(),
            (phrases.offsets * self.token_bytes).tolist(),
        )
        ids = np.arange(len(self._hot), min(len(self._hot) + len(stops) - 1, self.hot_keys), dtype=ID_DTYPE)
        for value, start, stop in zip(ids.view("V4").tolist(), stops, stops[1:], strict=False):
            self._hot[_HEADS[(stop - start) // self.token_bytes] + encoded[start:stop]] = value

    def matches(self, tokens: Array, ends: Array) -> Array:
        """Finds the phrases that end at `ends`: `[i, n - 1]` is the ID of the last `n` tokens there, or -1."""
        is_boundary = (tokens < 0) | (tokens >= self.vocab_size)
        last_boundary = np.maximum.accumulate(np.where(is_boundary, np.arange(len(tokens)), -1))
        reaches, stops = np.minimum(ends - last_boundary[ends], self.longest), (ends + 1) * self.token_bytes
        values = self.walk(Probe(encode_tokens(tokens, self.token_bytes).tobytes(), stops.tolist(), reaches.tolist()))
        return np.where(values == MARKER, np.int64(-1), values).reshape(len(ends), self.longest)

    def cold_pages(self, probe: Probe) -> list[tuple[int, int]]:
        """Lists the pages that `walk` may need, but for those of the rare names that go on past `max_order + 1`."""
        encoded, width, hot = probe.encoded, self.token_bytes, self._hot
        keys = [
            key
            for stop, reach in zip(probe.stops, probe.reaches, strict=True)
            for length in range(1, min(reach, self.max_order + 1) + 1)
            if (key := _HEADS[length] + encoded[stop - length * width : stop]) not in hot
        ]
        return self._leaves.pages(keys) if keys and self._leaves else []

    def walk(self, probe: Probe) -> Array:
        """Returns the index's values for each position's last 1 to `longest` tokens, with markers for no phrase."""
        encoded, width, splits, hot, order = (
            probe.encoded,
            self.token_bytes,
            self._splits,
            self._hot.get,
            self.max_order,
        )
        shards = self._shards.copy()  # they stay open, even if another thread closes the table
        if not shards:
            raise Error("The table was closed while it was being read.")
        transactions: dict[int, lmdb.Transaction[bytes]] = {}
        found = []
        depth = next_stop = -1
        for stop, reach in zip(probe.stops, probe.reaches, strict=True):
            if stop == next_stop and depth + 1 < min(order, reach):  # an n-gram is kept only if its prefix is
                reach = depth + 1
            depth, next_stop = 0, stop + width
            while depth < reach:
                key = _HEADS[depth + 1] + encoded[stop - (depth + 1) * width : stop]
                if (value := hot(key)) is None:
                    shard = bisect_right(splits, key)
                    if shard not in transactions:
                        transactions[shard] = shards[shard].environment.begin()
                    if (value := transactions[shard].get(key)) is None:
                        break
                found.append(value)
                depth += 1
            found.append(_NO_IDS[self.longest - depth])
        values = b"".join(found)
        if len(values) != len(probe.stops) * self.longest * ID_DTYPE.itemsize:
            raise damaged(self._folder, "its index holds a value that is no phrase ID")
        return np.frombuffer(values, ID_DTYPE)

    def close(self) -> None:
        close_shards(self._shards)


def longest_of(matches: Array) -> Array:
    """Picks the last ID in each row that is not -1, or -1."""
    last = matches.shape[1] - 1 - np.argmax(matches[:, ::-1] >= 0, axis=1)
    longest: Array = matches[np.arange(len(matches)), last]
    return longest
