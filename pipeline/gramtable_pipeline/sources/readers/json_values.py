"""JSON: one record a line, records one after another, lists of them, and objects that wrap such lists."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import IO, Any

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.charsets import is_wide
from gramtable_pipeline.sources.content import Content, open_content
from gramtable_pipeline.sources.data_files import holds_prose
from gramtable_pipeline.sources.fields import FieldReader, has_text, kind_of
from gramtable_pipeline.sources.json_scanner import Scanner, Unreadable, is_cut
from gramtable_pipeline.sources.layouts import ID_NAMES, TEXT_NAMES, layout_of
from gramtable_pipeline.sources.nested import first_named, folded
from gramtable_pipeline.sources.records import Malformed, Part, Record
from gramtable_schemas.errors import Error

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jsonlines")
_PROSE_SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".tex")
_KEY = r'"((?:[^"\\\n]|\\.)*)"\s*:'
_MEMBER, _OBJECT = re.compile(_KEY), re.compile(rf"\s*\{{\s*{_KEY}")
_OPENING = re.compile(rf'(?:\[\s*)?\{{\s*{_KEY}|\[\s*"')
_LIST_OF_TURNS = re.compile(r'\[\s*\{\s*"(?:role|content|from|value)"')
_LIST_OF_OBJECTS = re.compile(r"\[\s*(?=\{)")
_LIST_OF_RECORDS = re.compile(rf'\[\s*(?=[{{"]|{_LIST_OF_TURNS.pattern})')
_LIST_NAMES = ("data", "records", "rows", "items", "results", "documents", "docs", "articles", "examples", "texts")
_WRAPPER_DEPTH = 3
_TURN_KEYS = ({"role", "content"}, {"from", "value"})
_SETTINGS_CHARACTERS, _DESCRIPTION_CHARACTERS, _LEAST_RECORDS = 1 << 15, 500, 5
_LENIENT = re.compile(r"(?:^|\s)//|/\*|,\s*[}\]]|\{\{")  # comments, trailing commas and templates
_SEARCHED_BYTES = 1 << 17
_BETWEEN_RECORDS = re.compile(rb"\}[ \t\r]*\n\s*(?=\{)")  # nowhere inside a valid value


def recognises(content: Content) -> bool:
    if content.suffix in _SUFFIXES:
        return content.charset is not None
    opening = content.opening.replace("\ufeff", "").strip()
    if _OPENING.match(opening):
        try:
            end = json.JSONDecoder().raw_decode(opening)[1]
        except json.JSONDecodeError as error:
            if is_cut(error) or (content.suffix not in _PROSE_SUFFIXES and _OBJECT.match(opening.lstrip("["))):
                return True
        except (RecursionError, ValueError):
            return True
        else:
            if opening[end:].lstrip()[:1] in "{[":
                return True
    lines = [line for line in re.split("[\r\n]", opening) if line.strip()]
    return sum(bool(_OBJECT.match(line)) for line in lines) > len(lines) / 2


def read(content: Content) -> Iterator[Record]:
    is_small = content.suffix == ".json" and len(content.opening) < _SETTINGS_CHARACTERS
    may_be_settings = is_small and bool(_LENIENT.search(content.opening))
    return _Reading(content.text(), content.name, content.config, may_be_settings=may_be_settings).records()


def split(content: Content) -> list[Part] | None:
    path, charset = content.path, content.charset
    if not path or not charset or content.compression or content.opening.lstrip().startswith("["):
        return None
    if is_wide(charset):
        return None
    cuts = [0]
    with path.open("rb") as file:
        while cut := _next_record(file, cuts[-1] + limits.PART_BYTES):
            cuts.append(cut)
    cuts.append(path.stat().st_size)
    return [Part(str(path), b - a, partial(_read_range, path, a, b, charset)) for a, b in pairwise(cuts)]


def _next_record(file: IO[bytes], offset: int) -> int | None:
    for start in range(offset, offset + 2 * limits.RECORD_CHARACTERS, _SEARCHED_BYTES // 2):
        file.seek(start)
        if found := _BETWEEN_RECORDS.search(data := file.read(_SEARCHED_BYTES)):
            return start + found.end()
        if len(data) < _SEARCHED_BYTES:
            break
    return None


def _read_range(path: Location, start: int, stop: int, charset: str, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config, start, stop) as content:
        yield from _Reading(content.text(charset if start else None), content.name, config, start).records()


def _rows_of_columns(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns columns into rows, if each column maps the same row numbers to its values."""
    numbers = next(iter(table.values()), None)
    if not isinstance(numbers, dict) or not all(map(str.isdecimal, numbers)):
        return []
    if not all(isinstance(column, dict) and column.keys() == numbers.keys() for column in table.values()):
        return []
    return [{name: column[number] for name, column in table.items()} for number in numbers]


def _lists_records(value: dict[str, Any], config: IngestConfig) -> bool:
    """Tells whether the list that has an object's text is a list of documents, and not of one document's pieces."""
    layout = layout_of(tuple(value), config.text_field)
    if layout.text and not isinstance(value[layout.text], list):
        return False
    if not layout.text and any(folded(name) in _LIST_NAMES and isinstance(value[name], list) for name in value):
        return True
    if layout.text and folded(layout.text) in TEXT_NAMES and len(layout.sections) < 2:
        return not layout.paths[0][1:]
    firsts = (
        value[name][0]
        for name in (*layout.sections, layout.turns)
        if name and isinstance(value[name], list) and value[name]
    )
    return any(isinstance(first, dict) and first_named(first, ID_NAMES) and "role" not in first for first in firsts)


def _is_conversation(value: Any) -> bool:
    """Tells whether a bare list holds turns, which have a speaker and a text and nothing else."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(turn, dict) and turn.keys() in _TURN_KEYS for turn in value)
    )


def _is_settings(value: dict[str, Any]) -> bool:
    """Tells a file's one object from a corpus. A package's description is prose too, but short."""
    if any(isinstance(text, str) and len(text) >= _DESCRIPTION_CHARACTERS for text in value.values()):
        return False
    lists = (items for items in value.values() if isinstance(items, list) and len(items) >= _LEAST_RECORDS)
    return not any(2 * sum(holds_prose({"": item}) for item in items) > len(items) for items in lists)


class _Reading:
    """One pass over a file, or over its part from the byte `start` on."""

    def __init__(
        self, file: IO[str], name: str, config: IngestConfig, start: int = 0, may_be_settings: bool = False
    ) -> None:
        self._scanner, self._name, self._config, self._start = Scanner(file), name, config, start
        self._fields, self._may_be_settings = FieldReader(name, config, start), may_be_settings
        self._number, self._among_objects = 0, bool(start)

    def records(self) -> Iterator[Record]:
        scanner, first = self._scanner, not self._start
        while opener := scanner.begin_record():
            if opener == "[" and (turns := self._conversation()):
                yield turns
            elif opener == "[" and scanner.take(_LIST_OF_RECORDS if first else _LIST_OF_OBJECTS):
                yield from self._list()
            else:
                yield from self._top_value(opener, first)
            first = False

    def _conversation(self) -> Record | None:
        """Reads the list that starts here, if it is one conversation."""
        scanner, start = self._scanner, self._scanner.at
        if scanner.take(_LIST_OF_TURNS):
            scanner.at = start
            with suppress(Unreadable):
                if _is_conversation(value := scanner.value()):
                    return self._record(value, start)
            scanner.at = start
        return None

    def _top_value(self, opener: str, first: bool) -> Iterator[Record]:
        scanner, start = self._scanner, self._scanner.at
        try:
            value, fault = scanner.value(), ""
        except Unreadable as error:
            value, fault = None, str(error)
        # Only a file's one value may wrap records under any name. The first of several is a record like the rest.
        alone = first and (not scanner.is_one_of_lines() if fault else not scanner.peek())
        if alone and isinstance(value, dict) and (records := self._records_within(value)):
            yield from (self._record(record, start) for record in records)
            return
        if opener == "{" and (fault or not self._is_text(value) or (alone and _lists_records(value, self._config))):
            end, scanner.at = scanner.at, start
            if (yield from self._wrapped(any_name=alone)):
                return
            scanner.at = end
        if fault:
            yield self._malformed(start, fault)
            scanner.skip_broken(in_list=False)
        elif opener == "[" and (not value or any(isinstance(item, dict) for item in value)):
            yield from (self._record(item, start) for item in value)
        elif isinstance(record := self._record(value, start), Malformed) and alone and isinstance(value, dict):
            yield record._replace(is_data=record.is_data or (".jsonl" not in self._name and _is_settings(value)))
        else:
            yield record

    def _records_within(self, value: dict[str, Any]) -> list[Any]:
        """Finds records in a file's only object: a table by columns, as from pandas, or a text with a list of more."""
        if layout_of(tuple(value), self._config.text_field).text and has_text(value, self._config):
            lists = (items for name, items in value.items() if name.casefold() in _LIST_NAMES)
            inner = [item for items in lists if isinstance(items, list) for item in items if self._is_text(item)]
            records = [value, *inner] if inner else []
        else:
            records = _rows_of_columns(value)
        return records if records and self._is_text(records[0]) else []

    def _is_text(self, value: Any) -> bool:
        return isinstance(value, dict) and has_text(value, self._config)

    def _list(self) -> Iterator[Record]:
        """Reads from a list's first item to its end."""
        scanner = self._scanner
        while (opener := scanner.begin_record()) != "]":
            if not opener:
                raise Error(f"{self._name} is cut short: its JSON list does not end. Download or copy it again.")
            start = scanner.at
            try:
                record = self._record(scanner.value(), start)
            except Unreadable as error:
                record = self._malformed(start, str(error))
                if scanner.indentation() is None:
                    raise self._lost(record) from None
                scanner.skip_broken(in_list=True)
            yield record
        scanner.at += 1

    def _wrapped(self, any_name: bool, depth: int = 1) -> Generator[Record, None, bool]:
        """Yields the records inside the object that starts here.

        With none, it returns False and the scanner may go back.
        """
        scanner, before = self._scanner, self._number
        scanner.at += 1
        try:
            while scanner.peek() != "}":
                if not (member := scanner.take(_MEMBER)):
                    raise Unreadable("its object does not end" if scanner.peek() else "the file is cut short")
                yield from self._member(member[1].casefold(), any_name, depth)
            scanner.at += 1
        except Unreadable as error:
            if self._number > before:
                raise self._lost(self._malformed(scanner.at, str(error))) from None
            if depth > 1:
                raise
        return self._number > before

    def _member(self, name: str, any_name: bool, depth: int) -> Iterator[Record]:
        scanner = self._scanner
        opener, start = scanner.peek(), scanner.at
        if opener == "{" and scanner.indentation() == 0:
            raise Unreadable("a line is cut after a key")  # and this is the next line's record
        if scanner.take(_LIST_OF_RECORDS):
            named = name in _LIST_NAMES or (any_name and name in TEXT_NAMES)
            if named or (any_name and self._object_with_text_is_next()):
                yield from self._list()
                return
            scanner.at = start
        if opener == "{" and any_name and self._object_with_text_is_next():
            scanner.begin_record()
            start = scanner.at
            yield self._record(scanner.value(), start)
        elif opener == "{" and depth < _WRAPPER_DEPTH:
            yield from self._wrapped(any_name, depth + 1)
        else:
            scanner.value()

    def _object_with_text_is_next(self) -> bool:
        start = self._scanner.at
        try:
            value = self._scanner.value()
        except Unreadable:
            return False
        self._scanner.at = start
        return self._is_text(value)

    def _record(self, value: Any, start: int) -> Record:
        self._number += 1
        value = {"messages": value} if _is_conversation(value) else value
        if isinstance(value, dict):
            self._among_objects = True
            record = self._fields.record(value, self._number)
            return record._replace(position=self._position(start)) if isinstance(record, Malformed) else record
        if isinstance(value, str) and not self._among_objects:
            return self._fields.unnamed(value, self._number)
        reason = f"it is {kind_of(value)}, not an object with a text field"
        return Malformed(self._position(start), reason, is_data=not holds_prose({"": value}))

    def _malformed(self, start: int, reason: str) -> Malformed:
        return Malformed(self._position(start), reason, is_data=self._may_be_settings)

    def _position(self, start: int) -> str:
        # A part can't know how many lines precede it without reading them all.
        after = f" after byte {self._start}" if self._start else ""
        return f"line {self._scanner.line_of(start)}{after}"

    def _lost(self, fault: Malformed) -> Error:
        return Error(
            f"{self._name}, {fault.position}, after {self._number:,} records: {fault.reason}. "
            "The records that follow can't be told apart. Mend it, or get a new copy."
        )
