"""As much text as is wanted, made from a small corpus."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import texts_in
from gramtable_schemas.arrays import offsets_of, ranges

DOCUMENTS_PER_FILE, SPANS_PER_DOCUMENT, WORDS_PER_SPAN = 3300, 256, 4
FUSED_SHARE = 0.05


def generate(corpus: str, folder: Path, files: int) -> list[Path]:
    """Short spans of the corpus in random order. Their joints keep making new phrases, and the fused ones new words."""
    words = pc.list_flatten(pc.split_pattern(pa.array(texts_in(corpus)), " "))
    pool, random = pa.concat_arrays([pc.binary_join_element_wise(" ", words, ""), words]), np.random.default_rng(0)
    paths = [folder / f"{number}.parquet" for number in range(files)]
    for path in paths:
        lengths = random.geometric(1 / WORDS_PER_SPAN, DOCUMENTS_PER_FILE * SPANS_PER_DOCUMENT)
        places, starts = ranges(random.integers(len(words) - lengths), lengths), offsets_of(lengths)
        places[starts[:-1][random.random(len(lengths)) < FUSED_SHARE]] += len(words)
        documents = pa.ListArray.from_arrays(pa.array(starts[::SPANS_PER_DOCUMENT].astype(np.int32)), pool.take(places))
        pq.write_table(pa.table({"text": pc.binary_join(documents, "")}), path, row_group_size=500)
    return paths
