"""Recall at 10 of a table's FAISS index against exact search, for short runs of words from other text."""

import argparse
import random
import time
from pathlib import Path

import numpy as np

import gramtable
from benchmarks.common import texts_in
from gramtable.phrases.neighbors import exact_shards, nearest_phrases
from gramtable.pretrained.encoder import load_encoder
from gramtable.storage.sizes import format_size
from gramtable.storage.vector_index import search
from gramtable_pipeline.inspection.summary import sizes_of

QUERIES, K = 1000, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("text")
    arguments, choose = parser.parse_args(), random.Random(0)
    words = " ".join(texts_in(arguments.text)).split()
    texts = [
        " ".join(words[first : first + choose.randint(1, 4)]) for first in choose.sample(range(len(words)), QUERIES)
    ]
    with gramtable.open(arguments.table, dram=0) as table:
        reader = table.reader
        queries = load_encoder(str(reader.manifest.encoder)).encode(texts, normalize_embeddings=True)
        exact, ours = search(exact_shards(reader), queries, K), nearest_phrases(reader, queries, K)
        # Spellings of one phrase may have one vector, so a tie for the last place counts.
        recall = np.mean([own >= true[-1] - 1e-6 for (_, own), (_, true) in zip(ours, exact, strict=True)])
        sizes = {part: format_size(size) for part, size in sizes_of(reader.manifest).items()}
        print(f"recall at {K}: {recall:.4f}; index {sizes['neighbors']}, vectors {sizes['vectors']}")
        started = time.perf_counter()
        nearest_phrases(reader, queries[:1], K)
        middle = time.perf_counter()
        search(exact_shards(reader), queries[:1], K)
        print(f"one query, with loading: {middle - started:.3f} s, and {time.perf_counter() - middle:.3f} s exactly")


if __name__ == "__main__":
    main()
