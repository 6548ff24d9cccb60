"""A table's continuations as llama.cpp's static lookup cache, which its programs draft from.

The file is a run of native int32 records: four tokens padded with -1, a number of pairs, and the pairs of token and
count. llama.cpp asks it only for the last two tokens.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.inspection.phrases import frames_of
from gramtable_pipeline.writing.files import replacing
from gramtable_schemas.arrays import Array, Ragged, offsets_of, ranges
from gramtable_schemas.errors import Error

_CONTEXT_TOKENS, _KEY_TOKENS = 2, 4
_MOST_TOTAL = 1 << 12  # llama.cpp multiplies a count by 100 and by the prompt's own, in 32 bits
_FRAMES_AT_ONCE = 64


def export_lookup_cache(reader: PhraseReader, out: Path, budget: int) -> int:
    """Writes the most frequent pairs of tokens that fit the budget, and counts them. It appears whole or not at all."""
    if out.exists():
        raise Error(f"{out} exists, and won't be overwritten. Remove it, or choose another --out.")
    if reader.index.max_order < _CONTEXT_TOKENS:
        raise Error(f"{reader.path} has no phrases of two tokens. Build it with mine.max_order of 2 or more.")
    out.parent.mkdir(parents=True, exist_ok=True)
    written = 0
    with progress.timed("export", lambda: f"{written:,} phrases"), replacing(out) as draft, draft.open("wb") as file:
        for records in _records(reader):
            fitting = int(records.offsets.searchsorted(budget // records.values.itemsize, "right")) - 1
            budget -= file.write(records.values[: records.offsets[fitting]].data)
            written += fitting
            if fitting < len(records.lengths):
                break
        if not written:
            raise Error("No phrase of two tokens fits. Give a larger --max-size, or build from more text.")
    return written


def _records(reader: PhraseReader) -> Iterator[Ragged]:
    frames, first = frames_of(reader), 0
    while group := list(islice(frames, _FRAMES_AT_ONCE)):
        phrases = Ragged.joined([frame.tokens for frame in group])
        places = np.flatnonzero(phrases.lengths == _CONTEXT_TOKENS)
        if len(places):
            yield _encoded(
                reader, first + places, phrases.values[phrases.offsets[places, None] + np.arange(_CONTEXT_TOKENS)]
            )
        first += len(phrases.lengths)


def _encoded(reader: PhraseReader, ids: Array, contexts: Array) -> Ragged:
    """Encodes the records of phrases that something follows.

    llama.cpp drafts a token that has half of a record's counts. So those that the table has dropped, past its top 32,
    are spread over the kept ones after the first, and the first keeps its true share.
    """
    found = reader.continuations(ids)
    owners, starts = np.arange(len(ids)).repeat(found.kept), offsets_of(found.kept)
    dropped = found.totals - np.diff(offsets_of(found.counts)[starts])
    is_later = np.arange(len(owners)) > starts[owners]
    counts = found.counts + is_later * (dropped / np.maximum(found.kept - 1, 1))[owners]
    counts = np.maximum(np.rint(counts / np.maximum(found.totals / _MOST_TOTAL, 1)[owners]), 1)

    kept, contexts = found.kept[found.kept > 0], contexts[found.kept > 0]
    offsets = offsets_of(_KEY_TOKENS + 1 + 2 * kept)
    values, heads = np.full(offsets[-1], -1, np.int32), offsets[:-1]
    values[heads[:, None] + np.arange(_CONTEXT_TOKENS)], values[heads + _KEY_TOKENS] = contexts, kept
    values[ranges(heads + _KEY_TOKENS + 1, 2 * kept)] = np.column_stack([found.tokens, counts]).ravel()
    return Ragged(values, offsets)
