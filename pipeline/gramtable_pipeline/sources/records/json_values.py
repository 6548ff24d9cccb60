"""JSON: one record a line, records one after another, lists of them, and objects that wrap such lists."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import IO, Any

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import is_wide
from gramtable_pipeline.sources.containers.content import Content, bounded_lines, open_content
from gramtable_pipeline.sources.containers.pieces import PIECE_BYTES, as_file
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
    opens_value = lines[0].rstrip().endswith(("[", "{")) or lines[0].startswith(("[{", '["'))
    whole = [bool(_WHOLE_LINE.fullmatch(line)) for line in lines]
    return whole[0] or (2 * sum(whole) >= len(lines) and (not opens_value or (lines[0] == "{" and whole[1])))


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
    file, reader = content.text(), FieldReader(content.name, content.config)
    text = file.read(limits.RECORD_CHARACTERS + 1)
    try:
        if len(text) > limits.RECORD_CHARACTERS:
            yield from (_record(value, reader, n) for n, value in enumerate(_streamed(text, file, content.name), 1))
            return
        values = list(_values(text))
        found = [record for value in values for record in records_in(value, content.config, len(values) == 1)]
        for number, value in enumerate(found, 1):
            record = reader.unnamed(value, number) if isinstance(value, str) else _record(value, reader, number)
            if isinstance(record, Malformed) and value is values[0] and content.suffix == ".json" and not values[1:]:
                record = record._replace(is_data=record.is_data or is_settings(value))
            yield record
    except (ValueError, RecursionError) as error:
        line = f"line {getattr(error, 'lineno', 1)}"
        if content.suffix != ".json" or len(text) > _SETTINGS_CHARACTERS or not _LENIENT.search(text):
            raise Error(f"{content.name}, {line}: {_reason(error)}. Mend it, or get a new copy.") from None
        yield Malformed(line, _reason(error), is_data=True)


def _streamed(start: str, rest: IO[str], name: str) -> Iterator[Any]:
    """Yields the records of a file that is too large to hold."""
    import ijson

    wrapper = _WRAPPED_LIST.search(start, 0, PIECE_BYTES)
    path = "item" if start.lstrip()[0] == "[" else f"{wrapper[1]}.item" if wrapper else ""
    pieces = chain([start], iter(partial(rest.read, PIECE_BYTES), ""))
    try:
        data = as_file(piece.encode(errors="surrogatepass") for piece in pieces)
        yield from ijson.items(data, path, multiple_values=True, use_float=True)
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0][:100]
        raise Error(f"{name} is cut short or not valid JSON ({cause}). Mend it, or save it as JSON Lines.") from None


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
