"""Which domain and which sub-cluster a text belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramtable.pretrained.encoder import checked_text, key_vectors
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

OTHERS = "others"
_LEAST_DOMAIN_SCORE = 0.2
_LEAST_CLUSTER_SCORE = 0.4

# A domain's prototype is the mean of its examples.
DOMAINS = {
    "emotional": (
        "I feel happy, sad, angry or afraid.",
        "That made me anxious and upset.",
        "I love it, and I am so excited.",
    ),
    "temporal": (
        "It happens tomorrow at nine, on Monday, or next month.",
        "When is the deadline, the appointment or the meeting?",
        "We did that last year, a long time ago.",
    ),
    "social": (
        "My sister, my friend and my colleague talked to me.",
        "Who is his wife, her boss or their neighbour?",
        "We had dinner with family and friends.",
    ),
    "spatial": (
        "Where is it? It is in the kitchen, next to the door.",
        "I live in a city in the north of the country.",
        "The office is two streets from the station.",
    ),
    "factual": (
        "What is the definition, the number or the name of it?",
        "Water boils at 100 degrees Celsius, which is a scientific fact.",
        "The product's model number, price and specification.",
    ),
}


class Cluster(NamedTuple):
    id: int
    domain: str
    keys: Array  # the sum of its interactions' keys

    def score(self, key: Array) -> float:
        return float(unit(self.keys) @ key)


def unit(vector: Array) -> Array:
    scaled: Array = vector / max(float(np.linalg.norm(vector)), 1e-12)
    return scaled


def checked_domains(domains: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    if not isinstance(domains, Mapping) or not all(
        isinstance(name, str) and isinstance(texts, Sequence) and texts for name, texts in domains.items()
    ):
        raise Error("domains must give example sentences for each name, as in {'food': ['We had soup.']}.")
    lists = {name: [texts] if isinstance(texts, str) else texts for name, texts in domains.items()}
    return {name: list(map(checked_text, texts)) for name, texts in lists.items()}


def prototypes_of(encoder: Any, examples: Mapping[str, list[str]]) -> dict[str, tuple[float, ...]]:
    return {name: tuple(unit(key_vectors(encoder, texts).mean(0)).tolist()) for name, texts in examples.items()}


def domain_of(key: Array, prototypes: Mapping[str, Sequence[float]]) -> str:
    scores = {OTHERS: _LEAST_DOMAIN_SCORE} | {name: float(np.dot(key, vector)) for name, vector in prototypes.items()}
    return max(scores, key=scores.__getitem__)


def cluster_to_join(key: Array, domain: str, clusters: list[Cluster], most: int) -> Cluster | None:
    """Picks a text's sub-cluster, or None for a new one if none is near and the domain has room."""
    own = [cluster for cluster in clusters if cluster.domain == domain]
    nearest = max(own, key=lambda cluster: cluster.score(key), default=None)
    return nearest if nearest and (len(own) >= most or nearest.score(key) >= _LEAST_CLUSTER_SCORE) else None


def cluster_to_search(key: Array, domain: str, clusters: list[Cluster]) -> Cluster | None:
    """Picks a question's sub-cluster. If its domain has none near, all are tried: its answer may be in another."""
    own = cluster_to_join(key, domain, clusters, most=len(clusters) + 1)
    return own or max(clusters, key=lambda cluster: cluster.score(key), default=None)
