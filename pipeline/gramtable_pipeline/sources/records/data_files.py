"""Tells a corpus from the settings, measurements and checksums that lie beside it in a folder or an archive."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from textwrap import shorten
from typing import Any

from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.notices import skipped_by_name
from gramtable_pipeline.sources.records.nested import strings_in

DATA = "files of settings or data"
_JUDGED_RECORDS, _DESCRIPTION_CHARACTERS, _LEAST_RECORDS = 200, 500, 5
# Four words in a row, or as much of a script that has no spaces. `\w` would leave out the vowel signs of Hindi.
_LETTER = "[A-Za-z\u00c0-\uffff]"
_PHRASE = re.compile(
    rf"(?<!{_LETTER})(?:{_LETTER}{{1,30}}+[,;:.?!']{{0,2}}+\s){{3}}{_LETTER}|[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{{8}}"
)
_SEARCHED_CHARACTERS = 2000
_CHECKSUMS = re.compile(
    r"(?:(?:[0-9a-f]{32,128}(?: [ *]\S.*| \S+)?|(?:MD5|SHA\w+) \(.+\) = [0-9a-f]{32,128})\n+)+", re.I
)
_LOCK_FILE = re.compile(r".*[/\\](?:[^/\\]*\.lock|go\.sum|pnpm-lock\.yaml|[^/\\]*\.dist-info/RECORD)")


def holds_prose(fields: Mapping[str, Any]) -> bool:
    phrases = (phrase for _, text in strings_in(fields) for phrase in _PHRASE.findall(text, 0, _SEARCHED_CHARACTERS))
    return any(sum(word[0].isupper() for word in phrase.split()) <= 2 for phrase in phrases)  # or else it is a name


def is_settings(value: Any) -> bool:
    """Tells a file's one object from a corpus. A package's description is prose too, but short."""
    fields = value.values() if isinstance(value, dict) else [value]
    if any(isinstance(text, str) and len(text) >= _DESCRIPTION_CHARACTERS for text in fields):
        return False
    lists = (items for items in fields if isinstance(items, list) and len(items) >= _LEAST_RECORDS)
    return not any(2 * sum(holds_prose({"": item}) for item in items) > len(items) for items in lists)


def lists_checksums(name: str, opening: str) -> bool:
    lines = opening[:_SEARCHED_CHARACTERS].rpartition("\n")[0] or opening[:_SEARCHED_CHARACTERS]
    return bool(_LOCK_FILE.fullmatch(name) or _CHECKSUMS.fullmatch(lines.replace("\r", "") + "\n"))


def unless_data(records: Iterator[Record], file: str) -> Iterator[Record]:
    """Passes records on, but skips the whole file if its first ones give no document and most hold no prose."""
    malformed: list[Malformed] = []
    for record in records:
        if isinstance(record, Malformed):
            malformed.append(record)
        elif isinstance(record, Skipped):
            yield record
        if isinstance(record, Document):
            yield from chain(malformed, [record], records)
            return
        if len(malformed) == _JUDGED_RECORDS:
            break
    if 2 * sum(record.is_data for record in malformed) > len(malformed):
        yield from skipped_by_name(
            DATA, file, f"it is taken for data, as {shorten(malformed[0].reason.split('. ')[0], 120)}"
        )
    else:
        yield from chain(malformed, records)
