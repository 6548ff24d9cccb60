"""The IDs of documents that have none of their own, and what the entries of `ingest.exclude_ids` leave out."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate

import xxhash

from gramtable.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Document, Skipped
from gramtable_pipeline.sources.notices import note
from gramtable_pipeline.sources.redaction import encodable, label, url_label
from gramtable_schemas.errors import Error

REMOVED, BY_POSITION = "excluded by ID", "in files with a record excluded by its position"
_NUMBERED = re.compile(r"(.*?)(?:@\d+)?#\d{1,11}", re.DOTALL)  # a hash has 12 digits
_HASHED = re.compile(r"(.*)#[0-9a-f]{12}(?:#\d+)?", re.DOTALL)


class Ids:
    """Names and excludes the documents of one part. `base` is what their files' names have before their IDs."""

    def __init__(self, base: str, config: IngestConfig) -> None:
        self._base, self._redact, self._entries = base, config.redact, config.excluded_ids
        self._numbered, self._hashed = _by_file(self._entries, _NUMBERED), _by_file(self._entries, _HASHED)
        self._hashes: dict[str, str] = {}  # of the first pieces of files whose names are redacted
        self._endings = {""}  # of the latest file's first piece, or of the latest record

    def of(self, document: Document, text: str = "") -> str:
        """Returns a document's ID, given its redacted `text`.

        Redaction can make two IDs alike, so one that it changes gets a hash of the text, as a record with none does.
        """
        if not document.file:
            shown = (url_label if "://" in document.id else label)(document.id, self._redact)
            return shown if shown == encodable(document.id) or not text else f"{shown}#{_hash(text)}"
        path = label(own := document.file.removeprefix(self._base), self._redact)
        if text and (document.position or path != encodable(own)):
            path += f"#{_hash(text) if document.position else self._hashes.setdefault(own, _hash(text))}"
        return f"{path}#{document.piece + 1}" if document.piece else path

    def exclusion(self, document: Document) -> Skipped | None:
        if not self._entries:
            return None
        if not document.file:
            return self._by_own_id(document)
        # A bare name stands for files at any depth.
        paths, names = self._spellings(document.file.removeprefix(self._base)), self._spellings(document.id)
        files = paths | names
        if not document.piece:
            self._endings = self._endings_of(document, files)
        ids = {file + ending for file in files for ending in self._endings}
        numbered = [entry for own in ids for entry in self._numbered.get(own, ())]
        if document.position and numbered:
            there = self._entries.intersection(file + document.position for file in files)
            now = self.of(document, label(document.text, self._redact))
            return Skipped(BY_POSITION, (min(there), now) if there else (min(numbered),))
        found = sorted({*numbered, *self._entries & ids})
        if found and not any(entry.startswith(tuple(paths)) for entry in found):
            path = self.of(document._replace(piece=0, position=""))
            warning = f"{found[0]} in ingest.exclude_ids matches {path}, by its name alone."
            if "/" not in document.id and len(self._endings) == 1:
                warning += f" To leave out only the one at the top, use ingest.exclude=/{path.rpartition('/')[2]}."
            note("files excluded by name", warning, times=0)
        return Skipped(REMOVED, tuple(found)) if found else None

    def _endings_of(self, document: Document, names: set[str]) -> set[str]:
        """Returns the hashes that an entry for one of these names may end in, and the empty ending."""
        is_hashed = not names.isdisjoint(self._hashed)
        return {"", *(f"#{_hash(text)}" for text in (self._spellings(document.text) if is_hashed else ()))}

    def _by_own_id(self, document: Document) -> Skipped | None:
        names = {shown := self.of(document), *self._spellings(document.id)}
        endings = self._endings_of(document, names) if len(names) > 1 else {""}
        if found := self._entries & {name + ending for name in names for ending in endings}:
            return Skipped(REMOVED, tuple(sorted(found)))
        if (numbered := _NUMBERED.fullmatch(shown)) and numbered[1] in self._entries:
            warning = f"{numbered[1]} in ingest.exclude_ids doesn't match {shown}. To leave that out, add its whole ID."
            note("IDs that only begin like an excluded one", warning, times=0)
        return None

    def _spellings(self, name: str) -> set[str]:
        """Returns a name as it is after each redaction, so that adding one brings nothing back."""
        return set(accumulate(self._redact, lambda name, more: label(name, (more,)), initial=encodable(name)))


def refusal_of_positions(found: Collection[tuple[str, ...]], config: IngestConfig) -> Error:
    """Explains the entries that are positions. `found` has the `ids` of the records skipped as `BY_POSITION`."""
    files = {numbered[1] for ids in found if (numbered := _NUMBERED.fullmatch(ids[0]))}
    lines = []
    for entry in sorted(entry for file in files for entry in _by_file(config.excluded_ids, _NUMBERED)[file]):
        now = sorted(ids[1] for ids in found if ids[0] == entry and ids[1:])
        lines.append(f"{entry} is now {' and '.join(now)}" if now else f"{entry} is now no record that lacks an ID")
    return Error(
        f"ingest.exclude_ids names records by their positions, which shift when a file is edited: "
        f"{printable('; '.join(lines))}. Run gramtable preview without these entries, check which records you meant, "
        "and replace each entry with its record's ID."
    )


@lru_cache(maxsize=2)
def _by_file(entries: frozenset[str], form: re.Pattern[str]) -> dict[str, list[str]]:
    by_file: dict[str, list[str]] = {}
    for found in filter(None, map(form.fullmatch, entries)):
        by_file.setdefault(found[1], []).append(found[0])
    return by_file


def _hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())[:12]
