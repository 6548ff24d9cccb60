"""What a batch of documents says about each candidate, as counts that add up over batches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramtable_pipeline.entities import lexicon
from gramtable_pipeline.entities.spans import capitalised_spans, term_spans
from gramtable_pipeline.entities.words import Words, first_words
from gramtable_pipeline.mining.packing import buckets_of, rows_by_bucket
from gramtable_pipeline.schemas import EVIDENCE
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.spark.frames import ragged
from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.keys import MAX_PHRASE_TOKENS

_COUNTS = EVIDENCE.names[1:]
_MERGED_BYTES = 16 << 20  # of cells
_QUALIFIER = re.compile(r" \([^()]*\)$")  # "Mercury (planet)"
_SENTENCE_END = re.compile(r" [a-z]{4,}\.$")  # "All rights reserved.", and not "Apple Inc."
_BYTE_HASHES = np.random.default_rng(0).integers(1 << 32, size=256, dtype=np.uint32)


def word_evidence(words: Words) -> Iterator[pa.Table]:
    is_word = pc.utf8_is_alnum(pc.utf8_slice_codeunits(words.vocabulary, 0, 1))
    yield _evidence(words.vocabulary, seen=np.bincount(words.ids)).filter(is_word)
    for spans, opens, closes in term_spans(words):
        yield _evidence(words.spell(spans), seen=1, opened=opens, closed=closes)


def capital_evidence(words: Words) -> pa.Table:
    spans, starts_sentence = capitalised_spans(words)
    return _evidence(words.spell(spans), capitalised=~starts_sentence, leading=starts_sentence)


def marked_evidence(names: Iterable[str]) -> pa.Table:
    """Counts titles and link anchors as evidence of names."""
    return _evidence(pa.array(filter(_could_name, (_QUALIFIER.sub("", name).strip() for name in names))), marked=1)


def tagged_evidence(names: Iterable[str]) -> pa.Table:
    return _evidence(pa.array(filter(_could_name, names)), tagged=1)


def _could_name(text: str) -> bool:
    words = text.split(" ")
    if len(text) < 2 or len(words) > MAX_PHRASE_TOKENS or GAP in text or "\n" in text:
        return False
    lone_word = len(words) == 1 and (text.capitalize() == text and text.lower() in lexicon.FUNCTION_WORDS)
    edges_hold = lexicon.FUNCTION_WORDS.isdisjoint((words[0], words[-1])) and text[0].isalnum()
    return edges_hold and not lone_word and not _SENTENCE_END.search(text) and any(map(str.isalpha, text))


def _evidence(texts: pa.Array, **counts: Any) -> pa.Table:
    columns = {name: np.broadcast_to(counts.get(name, 0), len(texts)).astype(np.int64) for name in _COUNTS}
    return pa.table({"text": texts.cast(pa.string()), **columns}, EVIDENCE)


def summed(tables: Sequence[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    texts = rows["text"].combine_chunks().dictionary_encode()
    groups = texts.indices.to_numpy().astype(np.intp)
    return _evidence(texts.dictionary, **{name: np.bincount(groups, rows[name].to_numpy()) for name in _COUNTS})


def buckets_of_words(words: pa.ChunkedArray, buckets: int) -> Array:
    """Hashes words to buckets, ignoring their case."""
    spelt = ragged(pc.utf8_lower(words))
    sums = offsets_of(_BYTE_HASHES[spelt.values])[spelt.offsets]
    return buckets_of([np.diff(sums).view(np.uint64)], buckets)


def in_cells(evidence: pa.Table, buckets: int) -> Iterator[tuple[int, bytes]]:
    """Packs evidence into one binary cell for each bucket.

    As rows, the many candidates seen once would cost Spark more than all else.
    """
    for bucket, rows in rows_by_bucket(buckets_of_words(first_words(evidence["text"]), buckets)):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, EVIDENCE, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(evidence.take(rows))
        yield bucket, sink.getvalue().to_pybytes()


def merge_cells(cells: Sequence[bytes]) -> pa.Table:
    """Adds up a bucket's evidence. One that a frequent first word has swollen is summed a share at a time."""
    shares = sum(map(len, cells)) // _MERGED_BYTES + 1

    def rows_of(cell: bytes, share: int) -> pa.Table:
        rows = pa.ipc.open_stream(cell).read_all()
        return rows if shares == 1 else rows.filter(buckets_of_words(rows["text"], shares) == share)

    return pa.concat_tables(summed([rows_of(cell, share) for cell in cells]) for share in range(shares))
