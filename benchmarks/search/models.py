"""What the vectors' codes lose, and what reranking costs."""

import random
from functools import partial
from typing import Any

import faiss
import numpy as np
import torch
from transformers import AutoModelForCausalLM

import gramtable
from benchmarks.parts import Row
from benchmarks.search.million import PASSAGES, sentences_in
from benchmarks.search.sets import DEPTH, Setup
from benchmarks.turns import median_milliseconds
from gramtable.retrieval.vectors import RESCORED, proposed
from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.models.encoder import encode
from gramtable_pipeline.passages.codes import TRAINING_VECTORS, code_records, trained_index
from gramtable_schemas.arrays import Array
from gramtable_schemas.rows import encode_vectors, vector_format

HEADING = ["", "Measured"]
_EMBEDDED, _AT_ONCE, _RERANKED_QUESTIONS = 30_000, 10_000, 20
_READER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def _kept(label: str, vectors: Array, queries: Array) -> Row:
    row_format = vector_format("float16", vectors.shape[1])
    empty = faiss.serialize_index(trained_index(vectors[:: len(vectors) // TRAINING_VECTORS]))
    records = code_records(empty, encode_vectors(vectors, row_format), row_format)
    shards, shares = [faiss.deserialize_index(records.run(number)) for number in range(len(records.lengths))], []
    for query, exact in zip(queries, faiss.knn(queries, vectors, DEPTH, faiss.METRIC_INNER_PRODUCT)[1], strict=True):
        shares.append(np.isin(exact, proposed(shards, query, RESCORED, range(len(vectors)))).mean())
    return [label, f"{np.mean(shares):.1%} of the exact ten, in {len(records.values) / len(vectors):.1f} bytes each"]


def codes(setup: Setup) -> list[Row]:
    """A million take too long to embed on a CPU, so the rest are blends of two real vectors."""
    if not (kept := setup.out / "sentence-vectors.npy").exists():
        texts = random.Random(0).sample(sentences_in(setup), _EMBEDDED)
        parts = (texts[first : first + _AT_ONCE] for first in range(0, _EMBEDDED, _AT_ONCE))
        np.save(kept, np.concatenate([encode(EmbedConfig(), part, "cpu") for part in parts]))
    real, queries = np.load(kept), encode(EmbedConfig(), [own["question"] for own in setup.questions("nq")], "cpu")
    first, second = np.random.default_rng(0).integers(len(real), size=(2, PASSAGES - len(real)))
    faiss.normalize_L2(blends := real[first] + real[second] / 2)
    return [
        _kept(f"Codes of {len(real):,} sentences", real, queries),
        _kept("Codes of those and of blends, a million in all", np.concatenate([real, blends]), queries),
    ]


@torch.inference_mode()
def reranking(setup: Setup) -> list[Row]:
    """The model reads each question's best passage alone."""
    models = {dtype: AutoModelForCausalLM.from_pretrained(_READER, dtype=dtype) for dtype in ("float32", "bfloat16")}

    def row(name: str) -> Row:
        questions = [own["question"] for own in setup.questions(name)[:_RERANKED_QUESTIONS]]
        with gramtable.open(setup.built(name)) as table:

            def search() -> list[gramtable.Passage]:
                return [table.search(question, 1, by="reranked")[0] for question in questions]

            def read(model: Any) -> object:
                return [model(torch.tensor([passage.tokens]), logits_to_keep=1) for passage in best]

            best, readers = search(), [partial(read, model) for model in models.values()]
            ours, *readings = (time / len(questions) for time in median_milliseconds([search, *readers], 1))
        shares = (
            f"{ours / time:.2f} of reading in {dtype} ({time:.0f} ms)"
            for dtype, time in zip(models, readings, strict=True)
        )
        return [f"A reranked query on `{name}`", f"{ours:.0f} ms: {', and '.join(shares)}"]

    return [row("nq"), row("aws")]
