"""Embeds the passages of the corpus's first megabyte as a build does, beside the default `encode`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer

from benchmarks.building.common import built, race
from benchmarks.building.default import start_of
from gramtable_pipeline.builds.kinds import CORPUS
from gramtable_pipeline.builds.runner import run_stages
from gramtable_pipeline.stages import dense, passages
from gramtable_pipeline.writing.files import remove

BYTES = 1_000_000


def run(corpus: str, scratch: Path, repeats: int) -> None:
    """The stage's time includes Spark's, and reading, rendering and writing. Both have loaded their models."""
    build, output = built(str(start_of(corpus, BYTES, scratch / "passages.jsonl")), scratch, "passages")
    records = passages.records_in(pq.read_table(output.path), build.vocabulary)
    texts = [record.rendered(build.vocabulary.spellings()) for record in records]
    peer = SentenceTransformer(build.config.embed.encoder, device="cpu")

    def default() -> None:
        peer.encode(texts, normalize_embeddings=True)

    def ours(precision: Any) -> None:
        build.config = replace(build.config, embed=replace(build.config.embed, precision=precision))
        remove(run_stages([*CORPUS, passages.STAGE, dense.STAGE], build)["dense"].outputs[0].path)

    race({"sentence-transformers": default, **{name: partial(ours, name) for name in ("bfloat16", "int8")}}, repeats)
