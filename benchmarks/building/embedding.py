"""Embeds a corpus's most frequent phrases in each precision, beside sentence-transformers' default `encode`."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer

from benchmarks.building.common import built, race
from gramtable.pretrained.precision import supported
from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.models.encoder import encode
from gramtable_pipeline.spark.frames import ragged
from gramtable_schemas.arrays import Array

PHRASES = 10_000


def run(corpus: str, scratch: Path, repeats: int) -> None:
    build, output = built(corpus, scratch, "rank")
    ranked = pq.read_table(output.path, columns=["id", "key"], filters=[("id", "<", PHRASES)])
    _, spelled = build.vocabulary.tokens_and_texts(ragged(ranked["key"].combine_chunks()))
    texts = [spelled.run(row).tobytes().decode().strip() for row in range(len(ranked))]
    peer, vectors = SentenceTransformer(EmbedConfig().encoder, device="cpu"), dict[str, Array]()

    def default() -> None:
        vectors["default"] = np.asarray(peer.encode(texts, normalize_embeddings=True))

    def ours(precision: Literal["float32", "bfloat16", "int8"]) -> None:
        vectors[precision] = encode(EmbedConfig(precision=precision), texts, "cpu")

    precisions: tuple[Literal["float32", "bfloat16", "int8"], ...] = ("float32", "bfloat16", "int8")
    race({"sentence-transformers": default, **{name: partial(ours, name) for name in precisions}}, repeats)
    for name in precisions:
        cosines = (vectors[name] * vectors["default"]).sum(1)
        print(f"{name}, run as {supported(name, 'cpu')}: cosine {cosines.mean():.5f}, at least {cosines.min():.5f}")
