"""Finds the records in a JSON value, which may be one, or a list of them, or an object that wraps them."""

from collections.abc import Iterator
from typing import Any

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.records.fields import has_text
from gramtable_pipeline.sources.records.layouts import ID_NAMES, TEXT_NAMES, layout_of
from gramtable_pipeline.sources.records.nested import first_named, folded

LIST_NAMES = ("data", "records", "rows", "items", "results", "documents", "docs", "articles", "examples", "texts")
_TURN_KEYS = ({"role", "content"}, {"from", "value"})
_DEPTH = 3


def records_in(value: Any, config: IngestConfig, alone: bool) -> list[Any]:
    """Only a value that is `alone` in its file may wrap records under any name."""
    if isinstance(value, list) and not is_conversation(value):
        return value if alone or any(isinstance(item, dict) for item in value) else [value]
    if not isinstance(value, dict):
        return [value]
    if alone and (rows := _rows_of_columns(value)) and has_text(rows[0], config):
        return rows
    if not has_text(value, config) or (alone and _lists_records(value, config)):
        return list(_wrapped(value, config, alone)) or [value]
    if not alone or not layout_of(tuple(value), config.text_field).text:
        return [value]
    lists = (items for name, items in value.items() if folded(name) in LIST_NAMES and isinstance(items, list))
    return [value, *(item for items in lists for item in items if has_text(item, config))]


def _wrapped(value: dict[str, Any], config: IngestConfig, any_name: bool, depth: int = 1) -> Iterator[Any]:
    for name, inner in value.items():
        if isinstance(inner, list) and inner and (isinstance(inner[0], dict | str) or is_conversation(inner[0])):
            if folded(name) in LIST_NAMES or (any_name and (folded(name) in TEXT_NAMES or has_text(inner[0], config))):
                yield from inner
        elif any_name and has_text(inner, config):
            yield inner
        elif isinstance(inner, dict) and depth < _DEPTH:
            yield from _wrapped(inner, config, any_name, depth + 1)


def _rows_of_columns(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns columns into rows, if each maps the same row numbers to its values, as pandas writes them."""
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
    if not layout.text and any(folded(name) in LIST_NAMES and isinstance(value[name], list) for name in value):
        return True
    if layout.text and folded(layout.text) in TEXT_NAMES and len(layout.sections) < 2:
        return not layout.paths[0][1:]
    lists = (value[name] for name in (*layout.sections, layout.turns) if name and isinstance(value[name], list))
    firsts = (items[0] for items in lists if items and isinstance(items[0], dict))
    return any(first_named(first, ID_NAMES) and "role" not in first for first in firsts)


def is_conversation(value: Any) -> bool:
    """Tells whether a bare list holds turns, which have a speaker and a text and nothing else."""
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(isinstance(turn, dict) and turn.keys() in _TURN_KEYS for turn in turns)
