"""The documents that calibration reads: the table's held-out ones, or a sample of the user's own."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import xxhash

from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable_pipeline.calibration.repeats import Marked, mark_repeats, verdicts_on
from gramtable_pipeline.calibration.windows import TooLittleText
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.tokens.vocabulary import encode_texts
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import HOW_TO_HOLD_OUT, how_to_give_text
from gramtable_schemas.keys import BOUNDARY

_MOST_CHARACTERS = 1 << 16  # of each document
_SHORT_DOCUMENT_TOKENS, _FULL_DOCUMENT_TOKENS = 32, 128  # what one is expected to give, at least and at most
_COPIED_SHARE = 0.8  # of a document's tokens: with more in the corpus, it is one of the corpus's own
_LEAST_TOKENS, _FEW_TOKENS = 100, 2048  # of the user's text: a fit on less is refused, or warned of


def held_out_text(reader: PhraseReader, max_tokens: int) -> list[Marked]:
    passages = reader.held_out()
    if not passages:
        raise TooLittleText(f"{reader.path} has no held-out text. {HOW_TO_HOLD_OUT} {how_to_give_text(reader.path)}")
    listed = reader.held_out_documents()
    # A table with no list doesn't tell a gap from a document's end.
    sizes = [1] * len(passages) if listed is None else [document.passages for document in listed if document.passages]
    ended = (np.append(passage, BOUNDARY) for passage in passages)
    return _enough_of(reader, (np.concatenate(list(islice(ended, size))) for size in sizes), max_tokens)


def own_text(reader: PhraseReader, documents: Iterable[Document], max_tokens: int) -> list[Marked]:
    """Samples the user's documents by their hashes, as a build does, and refuses the table's own corpus."""
    texts = (document.text[:_MOST_CHARACTERS] for document in documents)
    sample = heapq.nsmallest(max_tokens // _SHORT_DOCUMENT_TOKENS, texts, key=_hash_of)
    tokenizer = plain_tokenizer(reader.tokenizer_json())
    streams = (encode_texts(tokenizer, [text]).values.astype(np.int64) for text in dict.fromkeys(sample))
    marked = _enough_of(reader, streams, max_tokens)
    new = [each for each in marked if each.in_corpus.sum() <= _COPIED_SHARE * (each.tokens != BOUNDARY).sum()]
    if sum(_is_unrefuted(reader, each.tokens) for each in marked) > _COPIED_SHARE * len(marked):
        new = [each for each in new if not _is_unrefuted(reader, each.tokens)]
    copies = f"{len(marked) - len(new):,} of the {len(marked):,} documents that were sampled from --input"
    if len(new) < len(marked) / 2:
        raise Error(
            f"{copies} are in the table's corpus, or nearly, so they would inflate the gain. "
            "Give text of the same kind that the table was not built from."
        )
    if len(new) < len(marked):
        progress.log(f"warning: left out {copies}, because they are in the table's corpus, or nearly")
    tokens = sum(int(each.is_new.sum()) for each in new)
    if tokens < _LEAST_TOKENS:
        raise TooLittleText(
            f"Too little text is in --input: {tokens} tokens that repeat nothing, where a fit needs {_LEAST_TOKENS}. "
            "The table keeps the calibration that it has."
        )
    if tokens < min(_FEW_TOKENS, max_tokens // 2):
        progress.log(f"warning: a fit on only {tokens:,} tokens is unreliable. Give {_FEW_TOKENS:,} or more.")
    return new


def _is_unrefuted(reader: PhraseReader, tokens: Array) -> bool:
    """Tells whether a document may be a copy, though too short for a span. That shows only where nearly all are."""
    confirmed, _, refuted = verdicts_on(reader, tokens[:-2])  # its last token may be half a word
    return len(confirmed) > 0 and len(refuted) == 0


def _hash_of(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode())


def _enough_of(reader: PhraseReader, streams: Iterator[Array], max_tokens: int) -> list[Marked]:
    """Marks documents until their openings alone would fill the budget."""
    taken, tokens = [], 0
    for document in mark_repeats(reader, streams):
        taken.append(document)
        tokens += min(int(document.is_new.sum()), _FULL_DOCUMENT_TOKENS)
        if tokens >= max_tokens:
            break
    return taken
