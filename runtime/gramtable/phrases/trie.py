"""The most frequent phrases, in memory, as a trie from a phrase's last token back to its first."""

import numpy as np

from gramtable_schemas.arrays import Array, Ragged

BYTES_PER_PHRASE = 12
ROOT = -1  # the node of no tokens. Every other node is a phrase's ID.
TOKEN_BITS = 32


class Trie:
    """Has sorted `edges`, each a node and the token before it, and the `ids` that they lead to."""

    def __init__(self, phrases: Ragged) -> None:
        """Takes the tokens of the phrases from ID 0 on. A name is left out if one of its suffixes is no phrase."""
        lengths, levels = phrases.lengths, [(np.empty(0, np.int64), np.empty(0, np.int64))]
        live = np.flatnonzero(lengths)
        nodes = np.full(len(live), ROOT)
        while len(live):
            depth = len(levels)
            edges, is_whole = _edges(nodes, phrases.values[phrases.offsets[live + 1] - depth]), lengths[live] == depth
            levels.append(_sorted(edges[is_whole], live[is_whole]))
            nodes = _follow(*levels[-1], edges[~is_whole])
            live, nodes = live[~is_whole][nodes >= 0], nodes[nodes >= 0]
        self.edges, ids = _sorted(*map(np.concatenate, zip(*levels, strict=True)))
        self.ids = ids.astype(np.uint32)

    def __len__(self) -> int:
        return len(self.ids)

    def matches(self, tokens: Array, ends: Array, reaches: Array, longest: int) -> Array:
        """Does what `PhraseIndex.matches` does, for the phrases that are here and at most `reaches` tokens long."""
        ids, live = np.full((len(ends), longest), -1), np.flatnonzero(reaches)
        nodes, depth = np.full(len(live), ROOT), 0
        while len(live):
            ids[live, depth] = nodes = _follow(self.edges, self.ids, _edges(nodes, tokens[ends[live] - depth]))
            depth += 1
            goes_on = (nodes >= 0) & (reaches[live] > depth)
            live, nodes = live[goes_on], nodes[goes_on]
        return ids


def _edges(nodes: Array, tokens: Array) -> Array:
    edges: Array = nodes << TOKEN_BITS | tokens.astype(np.int64)
    return edges


def _sorted(edges: Array, ids: Array) -> tuple[Array, Array]:
    order = edges.argsort()
    return edges[order], ids[order]


def _follow(edges: Array, ids: Array, wanted: Array) -> Array:
    if not len(edges):
        return np.full(len(wanted), -1)
    places = np.minimum(edges.searchsorted(wanted), len(edges) - 1)
    return np.where(edges[places] == wanted, ids[places], np.int64(-1))
