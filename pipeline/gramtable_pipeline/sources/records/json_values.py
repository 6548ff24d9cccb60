"""JSON: one record a line, records one after another, lists of them, and objects that wrap such lists."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import IO, Any

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import is_wide
from gramtable_pipeline.sources.containers.content import Content, bounded_lines, open_content
from gramtable_pipeline.sources.containers.pieces import PIECE_BYTES
from gramtable_pipeline.sources.document import Malformed, Part, Record
from gramtable_pipeline.sources.records.data_files import holds_prose, is_settings
from gramtable_pipeline.sources.records.fields import FieldReader, kind_of
from gramtable_pipeline.sources.records.wrappers import LIST_NAMES, is_conversation, records_in
from gramtable_schemas.errors import Error

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jsonlines")
# Files that were joined keep their byte order marks; RFC 7464 separates records, and DOS ends a file, by a control.
_BETWEEN_VALUES = re.compile("[\\s,\ufeff\x1a]*")
_OBJECT = re.compile(r'[\s\ufeff]*\{\s*"(?:[^"\\\n]|\\.)*"\s*:')
_OPENING = re.compile(rf'\s*\[?{_OBJECT.pattern}|\s*\[\s*"')
_WHOLE_LINE = re.compile("[ \t\ufeff\x1e]*(?:\\{.*\\}|\\[\\s*\\{.*\\])[, \t]*")
_WRAPPED_LIST = re.compile(rf'"({"|".join(LIST_NAMES)})"\s*:\s*\[', re.IGNORECASE)
_LIST_AT_START = re.compile(r'\s*\[\s*[{"]|.*\[\s*\n')
_LENIENT = re.compile(r"(?:^|\s)//|/\*|,\s*[}\]]|\{\{")  # comments, trailing commas and templates
_SETTINGS_CHARACTERS = 1 << 15
_DECODER = json.JSONDecoder()


def recognises(content: Content) -> bool:
    if content.suffix in _SUFFIXES:
        return content.charset is not None
    lines = content.opening.rstrip().splitlines()
    if 2 * sum(map(bool, map(_OBJECT.match, lines))) > len(lines):
        return True
    return bool(_OPENING.match(content.opening)) and (not content.is_whole or lines[-1].endswith(("}", "]")))


def _has_lines(content: Content) -> bool:
    """Tells JSON Lines from values that span lines."""
    lines = [line for line in re.split("[\r\n]", content.opening) if line.strip()]
    if len(lines) < 2:
        return not content.is_whole and content.suffix in _SUFFIXES[1:] and content.opening.startswith("{")
    with suppress(ValueError, RecursionError):
        if list(_values(lines[0])) and lines[0].lstrip("\ufeff").startswith(("{", "[{")):
            return True
    is_mostly_lines = 2 * sum(map(bool, map(_WHOLE_LINE.fullmatch, lines))) >= len(lines)
    return is_mostly_lines and content.suffix != ".json" and not _LIST_AT_START.match(content.opening)


def read(content: Content) -> Iterator[Record]:
    if _has_lines(content):
        return _read_lines(content.text(), FieldReader(content.name, content.config), content.config)
    return _read_values(content)


def split(content: Content) -> list[Part] | None:
    path, charset = content.path, content.charset
    if not path or not charset or content.compression or is_wide(charset) or not _has_lines(content):
        return None
    cuts, size = [0], path.stat().st_size
    with path.open("rb") as file:
        while cuts[-1] < size:
            file.seek(cuts[-1] + limits.PART_BYTES)
            while (line := file.readline(PIECE_BYTES)) and not line.endswith(b"\n"):
                pass
            cuts.append(min(file.tell(), size))
    return [Part(str(path), b - a, partial(_read_range, path, a, b, charset)) for a, b in pairwise(cuts)]


def _read_range(path: Location, start: int, stop: int, charset: str, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config, start, stop) as content:
        text = content.text(charset if start else None)
        yield from _read_lines(text, FieldReader(content.name, config, start), config, start)


def _read_lines(text: IO[str], reader: FieldReader, config: IngestConfig, start: int = 0) -> Iterator[Record]:
    """A part can't know how many lines precede it, so it counts them from the byte `start`."""
    number = 0
    for line_number, line in enumerate(bounded_lines(text), 1):
        records: list[Record] = [Malformed("", limits.TOO_LONG)]
        try:
            if line is not None:
                found = (record for value in _values(line) for record in records_in(value, config, alone=False))
                records = [_record(value, reader, own) for own, value in enumerate(found, number + 1)]
                number += len(records)
        except (ValueError, RecursionError) as error:
            records = [Malformed("", _reason(error))]
        for record in records:
            if isinstance(record, Malformed):
                record = record._replace(position=f"line {line_number}" + f" after byte {start}" * bool(start))
            yield record


def _read_values(content: Content) -> Iterator[Record]:
    file, reader, config = content.text(), FieldReader(content.name, content.config), content.config
    text, values = file.read(limits.RECORD_CHARACTERS + 1), list[Any]()
    try:
        if is_large := len(text) > limits.RECORD_CHARACTERS:
            found = _streamed(text, file, config)
        else:
            values += _values(text)
            found = (record for value in values for record in records_in(value, config, len(values) == 1))
        for number, value in enumerate(found, 1):
            record = reader.unnamed(value, number) if isinstance(value, str) else _record(value, reader, number)
            if isinstance(record, Malformed) and content.suffix == ".json" and [value] == values:
                record = record._replace(is_data=record.is_data or is_settings(value))
            yield record
    except (ValueError, RecursionError) as error:
        place = "past what could be read" if is_large else f"line {getattr(error, 'lineno', 1)}"
        is_small = content.suffix == ".json" and len(text) < _SETTINGS_CHARACTERS
        is_data = is_small and bool(_LENIENT.search(text))
        if not is_small or (not is_data and (_LIST_AT_START.match(text) or _WRAPPED_LIST.search(text))):
            raise Error(f"{content.name}, {place}: {_reason(error)}. Mend it, or save it as JSON Lines.") from None
        yield Malformed(place, _reason(error), is_data)


def _streamed(text: str, rest: IO[str], config: IngestConfig) -> Iterator[Any]:
    """Yields the records of a file that is too large to hold. Of an object that large, it reads the usual lists."""
    at, in_list, in_wrapper = 0, False, False
    while True:
        if len(text) - at <= limits.RECORD_CHARACTERS and (more := rest.read(limits.RECORD_CHARACTERS)):
            text, at = text[at:] + more, 0
        at = between.end() if (between := _BETWEEN_VALUES.match(text, at)) else at
        if in_wrapper and not in_list:
            if not (wrapped := _WRAPPED_LIST.search(text, at)):
                if len(text) - at > PIECE_BYTES:
                    raise json.JSONDecodeError(f"Expecting a list named one of {', '.join(LIST_NAMES)}", text, at)
                return
            at, in_list = wrapped.end(), True
        elif text.startswith("]" if in_list else "[", at):
            at, in_list = at + 1, not in_list
        elif at == len(text) and not in_list:
            return
        else:
            try:
                value, at = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError:
                if in_list or not _WRAPPED_LIST.search(text, at):
                    raise
                in_wrapper = True
            else:
                yield from [value] if in_list else records_in(value, config, alone=False)


def _values(text: str) -> Iterator[Any]:
    at = 0
    while (between := _BETWEEN_VALUES.match(text, at)) and between.end() < len(text):
        value, at = _DECODER.raw_decode(text, between.end())
        yield value


def _record(value: Any, reader: FieldReader, number: int) -> Record:
    if isinstance(value, dict) or is_conversation(value):
        return reader.record(value if isinstance(value, dict) else {"messages": value}, number)
    reason = f"it is {kind_of(value)}, not an object with a text field"
    return Malformed(f"record {number}", reason, is_data=not holds_prose({"": value}))


def _reason(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it nests values too deeply, or has a number with thousands of digits"
    if error.doc.startswith(("```", "//", "/*", "#"), error.pos):
        return "it is not valid JSON (it has a comment or a Markdown fence)"
    fault = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"it is not valid JSON ({fault[0].lower()}{fault[1:]}, at column {error.colno:,})"
