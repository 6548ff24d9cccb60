"""Finds what an abbreviation means, in the passages that define it as "Long Form (LF)"."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from gramtable.decoding.recall.answers import Excerpt
from gramtable.retrieval.passages import PassageReader

_NEAR_TOKENS, _LONG_FORM_TOKENS = 8, 24  # between an abbreviation and its long form, and in the latter
_MOST_PASSAGES = 12  # an abbreviation that more of them hold is well known, or has many meanings
_LAST_ABBREVIATION = re.compile(rb"(?s:.*)\b([A-Z]{3,8})(?=s?\W)")
_BETWEEN_INITIALS = rb"[^\s()-]*[ -](?:[a-z]{1,5}[ -]){0,2}?"  # the rest of a word, and such words as "of the"


class Mention(NamedTuple):
    abbreviation: bytes
    after: bytes  # the rest of the context
    is_near: bool  # then a long form may still begin

    def key(self, reader: PassageReader) -> int:
        return reader.analyzer.key(self.abbreviation.decode())


def mention_in(pieces: list[bytes]) -> Mention | None:
    """Finds the last abbreviation in a context's latest tokens."""
    if not (found := _LAST_ABBREVIATION.match(text := b"".join(pieces[-_NEAR_TOKENS - _LONG_FORM_TOKENS :]))):
        return None
    after = text[found.end() :]
    return Mention(found[1], after, len(after) <= sum(map(len, pieces[-_NEAR_TOKENS:])))


def long_forms_of(mention: Mention, reader: PassageReader) -> list[Excerpt]:
    (term,) = reader.index.terms([mention.key(reader)])
    if not 0 < term.passages <= _MOST_PASSAGES:
        return []
    ids, _ = reader.index.postings(term, range(reader.count))
    initials = _BETWEEN_INITIALS.join(bytes([letter]) for letter in mention.abbreviation)
    definition, forms = re.compile(rb"\b((?i:%b)[\w-]*)\s\(%bs?\)" % (initials, mention.abbreviation)), []
    for number, record in zip(ids.tolist(), reader.records(ids), strict=True):
        pieces = list(map(reader.spellings.__getitem__, record.tokens.tolist()))
        if found := definition.search(b"".join(pieces).replace(b"\n", b" ")):
            forms.append(Excerpt(found[1], [end - found.start() for end in accumulate(map(len, pieces))], number, 1))
    return forms


def begun(forms: list[Excerpt], mention: Mention) -> Iterator[tuple[Excerpt, int]]:
    """Yields each long form whose start ends the context, with the bytes of it that are written."""
    for form in forms:
        sizes = (size for size in range(len(form.text) - 1, 0, -1) if mention.after.endswith(form.text[:size]))
        if (size := next(sizes, 0)) and not mention.after[:-size][-1:].isalnum():
            yield form, size
