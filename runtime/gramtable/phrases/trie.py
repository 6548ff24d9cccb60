"""The most frequent phrases, in memory, as a trie from a phrase's last token back to its first."""

import numpy as np

from gramtable_schemas.arrays import Array, Ragged

BYTES_PER_PHRASE = 12
ROOT = -1  # the node of no tokens. Every other node is a phrase's ID.
TOKEN_BITS = 32


class Trie:
    """Has sorted `edges`, each a node and the token before it, and the `ids` that they lead to."""

    def __init__(self) -> None:
        self.edges, self.ids, self._given = np.empty(0, np.int64), np.empty(0, np.uint32), 0

    def add(self, phrases: Ragged) -> None:
        """Takes the tokens of the next phrases by ID. A name is left out if one of its suffixes is no phrase."""
        lengths, depth = phrases.lengths, 1
        live = np.flatnonzero(lengths)
        nodes = np.full(len(live), ROOT)
        while len(live):
            edges, is_whole = _edges(nodes, phrases.values[phrases.offsets[live + 1] - depth]), lengths[live] == depth
            self._insert(edges[is_whole], self._given + live[is_whole])
            nodes, depth = self._follow(edges[~is_whole]), depth + 1
            live, nodes = live[~is_whole][nodes >= 0], nodes[nodes >= 0]
        self._given += len(lengths)

    def _insert(self, edges: Array, ids: Array) -> None:
        order = edges.argsort()
        places = self.edges.searchsorted(edges[order])
        self.edges, self.ids = np.insert(self.edges, places, edges[order]), np.insert(self.ids, places, ids[order])

    def _follow(self, edges: Array) -> Array:
        if not len(self):
            return np.full(len(edges), -1)
        places = np.minimum(self.edges.searchsorted(edges), len(self) - 1)
        return np.where(self.edges[places] == edges, self.ids[places], np.int64(-1))

    def __len__(self) -> int:
        return len(self.ids)

    def matches(self, tokens: Array, ends: Array, reaches: Array, longest: int) -> Array:
        """Does what `PhraseIndex.matches` does, for the phrases that are here and at most `reaches` tokens long."""
        ids, live = np.full((len(ends), longest), -1), np.flatnonzero(reaches)
        nodes, depth = np.full(len(live), ROOT), 0
        while len(live):
            ids[live, depth] = nodes = self._follow(_edges(nodes, tokens[ends[live] - depth]))
            depth += 1
            goes_on = (nodes >= 0) & (reaches[live] > depth)
            live, nodes = live[goes_on], nodes[goes_on]
        return ids


def _edges(nodes: Array, tokens: Array) -> Array:
    edges: Array = nodes << TOKEN_BITS | tokens.astype(np.int64)
    return edges
