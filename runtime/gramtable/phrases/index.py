"""Tokens → phrase ID: the hot keys in memory, and the rest in LMDB."""

from bisect import bisect_right
from typing import NamedTuple

import lmdb
import numpy as np

from gramtable.phrases.leaves import BYTES_PER_LEAF, Leaves
from gramtable.phrases.shards import close_shards, open_shard
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import BLOCK_BYTES
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import ID_DTYPE, MARKER, MAX_PHRASE_TOKENS, encode_tokens
from gramtable_schemas.manifest import Index

_BYTES_PER_HOT_KEY = 150
_MOST_HOT_KEYS = 1 << 17  # more would slow opening, and spare few lookups
_HEADS = [bytes([length]) for length in range(MAX_PHRASE_TOKENS + 1)]
_NO_IDS = [np.full(length, MARKER, ID_DTYPE).tobytes() for length in range(MAX_PHRASE_TOKENS + 1)]
_MOST_DEPTHS = 256

Depths = dict[bytes, int]  # how far back the walk went, by the last `max_order` tokens


class Probe(NamedTuple):
    """Some positions of a token stream, ready to be looked up."""

    tokens: Array
    encoded: bytes
    stops: list[int]  # where each position's token ends in `encoded`
    reaches: list[int]  # the most tokens that a phrase could have there


class PhraseIndex:
    """Every suffix of a key is a key too, so the walk back from a position stops at its first miss."""

    def __init__(self, generation: Generation, index: Index, vocab_size: int, dram_bytes: int) -> None:
        self.max_order = index.max_order
        self.longest = index.longest
        self._width = index.token_bytes
        self._vocab_size = vocab_size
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
        """Leaves, of which it holds all or none, and hot keys."""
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
        encoded, stops = encode_tokens(phrases.values, self._width).tobytes(), (phrases.offsets * self._width).tolist()
        ids = np.arange(len(self._hot), min(len(self._hot) + len(stops) - 1, self.hot_keys), dtype=ID_DTYPE)
        for value, start, stop in zip(ids.view("V4").tolist(), stops, stops[1:], strict=False):
            self._hot[_HEADS[(stop - start) // self._width] + encoded[start:stop]] = value

    def probe(self, tokens: Array, ends: Array) -> Probe:
        positions = np.arange(len(tokens))
        last_break = np.maximum.accumulate(np.where((tokens < 0) | (tokens >= self._vocab_size), positions, -1))
        reaches = np.minimum(ends - last_break[ends], self.longest)
        return Probe(
            tokens, encode_tokens(tokens, self._width).tobytes(), ((ends + 1) * self._width).tolist(), reaches.tolist()
        )

    def narrowed(self, probe: Probe, depths: Depths) -> Probe:
        """Spares the positions whose predecessors `resolve` has seen the lookups that can't succeed."""
        reaches = [
            self._bounded(reach, depths.get(self._context(probe, stop - self._width), reach))
            for stop, reach in zip(probe.stops, probe.reaches, strict=True)
        ]
        return probe._replace(reaches=reaches)

    def _context(self, probe: Probe, stop: int) -> bytes:
        return probe.tokens[stop // self._width - self.max_order : stop // self._width].tobytes()

    def _bounded(self, reach: int, depth_before: int) -> int:
        """An n-gram is kept only if its prefix is."""
        return reach if depth_before + 1 >= self.max_order else min(reach, depth_before + 1)

    def cold_places(self, probe: Probe) -> list[tuple[int, int]]:
        """The pages that `resolve` may need, but for those of the rare names that go on past `max_order + 1`."""
        encoded, width, hot = probe.encoded, self._width, self._hot
        keys = [
            key
            for stop, reach in zip(probe.stops, probe.reaches, strict=True)
            for length in range(1, min(reach, self.max_order + 1) + 1)
            if (key := _HEADS[length] + encoded[stop - length * width : stop]) not in hot
        ]
        return self._leaves.places(keys) if keys and self._leaves else []

    def resolve(self, probe: Probe) -> tuple[Array, Depths]:
        """`[i, n - 1]` is the ID of the `n` tokens that end at position `i`, or -1. The depths are for `narrowed`."""
        found, depths = self._walk(probe)
        ids = np.frombuffer(b"".join(found), ID_DTYPE).astype(np.int64).reshape(len(depths), self.longest)
        ids[ids == MARKER] = -1
        latest = zip(probe.stops[-_MOST_DEPTHS:], depths[-_MOST_DEPTHS:], strict=True)
        return ids, {self._context(probe, stop): depth for stop, depth in latest}

    def matches(self, tokens: Array, ends: Array) -> Array:
        return self.resolve(self.probe(tokens, ends))[0]

    def _walk(self, probe: Probe) -> tuple[list[bytes], list[int]]:
        encoded, width, splits, hot = probe.encoded, self._width, self._splits, self._hot.get
        shards = self._shards.copy()  # they stay open, even if another thread closes the table
        if not shards:
            raise Error("The table was closed while it was being read.")
        transactions: dict[int, lmdb.Transaction[bytes]] = {}
        found, depths = [], []
        depth = next_stop = -1
        for stop, reach in zip(probe.stops, probe.reaches, strict=True):
            if stop == next_stop:
                reach = self._bounded(reach, depth)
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
            depths.append(depth)
        return found, depths

    def close(self) -> None:
        close_shards(self._shards)


def longest_of(matches: Array) -> Array:
    """The last ID in each row that is not -1, or -1."""
    last = matches.shape[1] - 1 - np.argmax(matches[:, ::-1] >= 0, axis=1)
    longest: Array = matches[np.arange(len(matches)), last]
    return longest
