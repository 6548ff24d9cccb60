"""The IDs of documents that have none of their own, and what the entries of `ingest.exclude_ids` leave out."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate

import xxhash

from gramtable_pipeline.cli.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.notices import note
from gramtable_pipeline.sources.records import Document, Skipped
from gramtable_pipeline.sources.redaction import encodable, label, url_label
from gramtable_schemas.errors import Error

REMOVED, BY_POSITION = "excluded by ID", "in files with a record excluded by its position"
_NUMBERED = re.compile(r"(.*?)(?:@\d+)?#\d{1,11}", re.DOTALL)  # a hash has 12 digits
_HASHED = re.compile(r"(.*)#[0-9a-f]{12}", re.DOTALL)


class Ids:
    """Names and excludes the documents of one part. `base` is what their files' names have before their IDs."""

    def __init__(self, base: str, config: IngestConfig) -> None:
        self._base, self._redact, self._entries = base, config.redact, config.excluded_ids
        self._numbered, self._hashed = _by_file(self._entries, _NUMBERED), _by_file(self._entries, _HASHED)

    def of(self, document: Document, text: str = "") -> str:
        """Returns a document's ID. A record's needs its redacted `text`."""
        if not document.file:
            return (url_label if "://" in document.id else label)(document.id, self._redact)
        path = label(document.file.removeprefix(self._base), self._redact)
        if document.position:
            return f"{path}#{_hash(text)}"
        return f"{path}#{document.piece + 1}" if document.piece else path

    def exclusion(self, document: Document) -> Skipped | None:
        if not self._entries:
            return None
        if not document.file:
            return self._by_own_id(document.id, self.of(document))
        # A bare name stands for files at any depth.
        paths, names = self._spellings(document.file.removeprefix(self._base)), self._spellings(document.id)
        files, texts = paths | names, list[str]()
        numbered = [entry for file in files for entry in self._numbered.get(file, ())]
        if document.position and (numbered or not files.isdisjoint(self._hashed)):
            texts += accumulate(self._redact, lambda text, more: label(text, (more,)), initial=encodable(document.text))
        if document.position and numbered:
            there = self._entries.intersection(file + document.position for file in files)
            return Skipped(BY_POSITION, (min(there), self.of(document, texts[-1])) if there else (min(numbered),))
        endings = {"", *(f"#{_hash(text)}" for text in texts)}
        found = sorted({*numbered, *self._entries.intersection(file + end for file in files for end in endings)})
        if found and not any(entry.startswith(tuple(paths)) for entry in found):
            path = self.of(document._replace(piece=0, position=""))
            warning = f"{found[0]} in ingest.exclude_ids matches {path}, by its name alone."
            if "/" not in document.id and not texts:
                warning += f" To leave out only the one at the top, use ingest.exclude=/{path.rpartition('/')[2]}."
            note("files excluded by name", warning, times=0)
        return Skipped(REMOVED, tuple(found)) if found else None

    def _by_own_id(self, own: str, shown: str) -> Skipped | None:
        if found := self._entries & {shown, *self._spellings(own)}:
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
