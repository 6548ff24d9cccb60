"""Finds phrase IDs by their tokens. The hot keys are in memory, and the rest in LMDB."""

from bisect import bisect_right
from collections.abc import Sequence

import lmdb
import numpy as np

from gramtable.phrases.leaves import BYTES_PER_LEAF, Leaves
from gramtable.phrases.shards import close_shards, open_shard
from gramtable.phrases.trie import BYTES_PER_PHRASE, Trie
from gramtable.storage.generation import Generation
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import BLOCK_BYTES
from gramtable_schemas.errors import Error, damaged
from gramtable_schemas.keys import ID_DTYPE, MARKER, MAX_PHRASE_TOKENS, encode_tokens
from gramtable_schemas.manifest import Index

_MOST_HOT_KEYS = 1 << 17  # more would slow opening, and spare few lookups
_HEADS = [bytes([length]) for length in range(MAX_PHRASE_TOKENS + 1)]
_ID_BYTES, _NO_ID = ID_DTYPE.itemsize, np.array(MARKER, ID_DTYPE).tobytes()

# Positions of a token stream, ready to be looked up in LMDB: the tokens as keys have them, where each position's token
# ends in those bytes, the tokens there that the trie has matched, and the most that a phrase could have.
Probe = tuple[bytes | bytearray, Sequence[int], Sequence[int], Sequence[int]]


class PhraseIndex:
    """Walks back from a position until the first miss, which works because every suffix of a key is a key too."""

    def __init__(self, generation: Generation, index: Index, vocab_size: int, dram_bytes: int) -> None:
        if not (0 < index.max_order <= MAX_PHRASE_TOKENS >= index.longest > 0 and 2 <= index.token_bytes <= 4):
            raise damaged(generation.folder, "its manifest describes keys that no index has")
        self.max_order, self.longest, self.token_bytes = index.max_order, index.longest, index.token_bytes
        self.vocab_size, self._folder = vocab_size, generation.folder
        self._splits = [bytes.fromhex(shard.first_key) for shard in index.shards[1:]]
        self._shards = [open_shard(generation, shard) for shard in index.shards]
        self.trie = Trie(Ragged.joined([], np.uint32))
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
        return leaves, min((dram_bytes - leaves * BYTES_PER_LEAF) // BYTES_PER_PHRASE, _MOST_HOT_KEYS, self._entries)

    def bytes_within(self, dram_bytes: int) -> int:
        leaves, hot_keys = self._affordable(dram_bytes)
        return leaves * BYTES_PER_LEAF + hot_keys * BYTES_PER_PHRASE

    @property
    def resident_bytes(self) -> int:
        return len(self._leaves) * BYTES_PER_LEAF + len(self.trie) * BYTES_PER_PHRASE

    def hold(self, phrases: Ragged) -> None:
        """Takes the tokens of at least the first `hot_keys` phrases."""
        self.trie = Trie(phrases.between(0, min(self.hot_keys, len(phrases.lengths))))

    def matches(self, tokens: Array, ends: Array) -> Array:
        """Finds the phrases that end at `ends`: `[i, n - 1]` is the ID of the last `n` tokens there, or -1."""
        is_boundary = (tokens < 0) | (tokens >= self.vocab_size)
        last_boundary = np.maximum.accumulate(np.where(is_boundary, np.arange(len(tokens)), -1))
        reaches, stops = np.minimum(ends - last_boundary[ends], self.longest), (ends + 1) * self.token_bytes
        hot, encoded = self.trie.matches(tokens, ends, reaches, self.longest), encode_tokens(tokens, self.token_bytes)
        probe = encoded.tobytes(), stops.tolist(), (hot >= 0).sum(1).tolist(), reaches.tolist()
        values = np.frombuffer(self.walk(probe), ID_DTYPE).reshape(hot.shape)
        return np.where(values == MARKER, hot, values)

    def cold_pages(self, probe: Probe) -> list[tuple[int, int]]:
        """Lists the pages that `walk` may need, but for those of the rare names that go on past `max_order + 1`."""
        (encoded, stops, depths, reaches), width, most = probe, self.token_bytes, self.max_order + 1
        keys = []
        for position, stop in enumerate(stops):
            for length in range(depths[position] + 1, min(reaches[position], most) + 1):
                keys.append(_HEADS[length] + encoded[stop - length * width : stop])
        return self._leaves.pages_to_ask_for(keys) if keys and self._leaves else []

    def walk(self, probe: Probe) -> bytearray:
        """Returns LMDB's values for each position's last 1 to `longest` tokens. All others are markers."""
        encoded, stops, depths, reaches = probe
        width, splits, order, longest = self.token_bytes, self._splits, self.max_order, self.longest
        shards = self._shards[:]  # they stay open, even if another thread closes the table
        if not shards:
            raise Error("The table was closed while it was being read.")
        transactions: dict[int, lmdb.Transaction[bytes]] = {}
        values = bytearray(_NO_ID * (len(stops) * longest))
        depth = next_stop = -1
        for position, stop in enumerate(stops):
            reach = reaches[position]
            if stop == next_stop and depth + 1 < min(order, reach):  # an n-gram is kept only if its prefix is
                reach = depth + 1
            depth, next_stop = depths[position], stop + width
            while depth < reach:
                key = _HEADS[depth + 1] + encoded[stop - (depth + 1) * width : stop]
                shard = bisect_right(splits, key)
                if shard not in transactions:
                    transactions[shard] = shards[shard].environment.begin()
                if (value := transactions[shard].get(key)) is None:
                    break
                if len(value) != _ID_BYTES:
                    raise damaged(self._folder, "its index holds a value that is no phrase ID")
                start = (position * longest + depth) * _ID_BYTES
                values[start : start + _ID_BYTES] = value
                depth += 1
        return values

    def close(self) -> None:
        close_shards(self._shards)


def longest_of(matches: Array) -> Array:
    """Picks the last ID in each row that is not -1, or -1."""
    last = matches.shape[1] - 1 - np.argmax(matches[:, ::-1] >= 0, axis=1)
    longest: Array = matches[np.arange(len(matches)), last]
    return longest
