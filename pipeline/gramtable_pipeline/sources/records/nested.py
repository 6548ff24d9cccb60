"""The text inside nested values: along a path, and in sections and content parts."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

SPEAKERS = ("role", "from", "speaker", "author", "sender")
_HEADINGS = ("title", "heading", "header", "section", "section_title", "section_name")
# In the order in which they are read.
_HOLDERS = (
    *("abstract", "reasoning_content", "thinking", "text", "content", "value", "body", "body_text", "message"),
    *("utterance", "context", "paragraph", "sentences", "parts", "paragraphs", "has_parts", "sections", "subsections"),
    *("contexts", "children", "back_matter"),
)


def folded(name: str) -> str:
    return name.strip().casefold()


def first_named(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Finds the first wanted name among a record's fields. An exact spelling wins over one in another case."""
    spellings = {folded(name): name for name in names} | {name: name for name in names}
    return next(filter(None, (spellings.get(name) or spellings.get(folded(name)) for name in wanted)), None)


def values_at(value: Any, path: tuple[str, ...]) -> Iterator[Any]:
    """Follows a path. In a list it takes every item, unless the next step is an item's index."""
    if not path or value is None:
        yield value
    elif isinstance(value, list) and path[0].isdecimal():
        for item in value[int(path[0]) :][:1]:
            yield from values_at(item, path[1:])
    elif isinstance(value, list):
        for item in value or [None]:
            yield from values_at(item, path)
    elif isinstance(value, dict) and (name := first_named(value, path[:1])):
        yield from values_at(value[name], path[1:])


def prose_of(*values: Any) -> str:
    """Joins all the text in strings, sections and content parts, with a blank line between the pieces."""
    return "\n\n".join(piece for piece in _pieces(list(values)) if piece.strip())


def _pieces(value: Any, last_heading: str = "") -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _pieces(item, last_heading)
            last_heading = _heading(item)  # some corpora give every paragraph its section's heading
    elif isinstance(value, dict):
        fields = {folded(name): inner for name, inner in value.items()}
        if pieces := [piece for name in _HOLDERS for piece in _pieces(fields.get(name))]:
            yield from [heading] if (heading := _heading(value)) != last_heading else []
            yield from pieces


def as_sections(value: Any) -> Any:
    """Makes a list of what some corpora key by heading or by letter, or keep as a list of each field."""
    if not isinstance(value, dict):
        return value
    if isinstance(headings := value.get("section_name"), list) and isinstance(value.get("paragraphs"), list):
        return list(map(list, zip_longest(headings, value["paragraphs"])))
    if prose_of(value) or not all(isinstance(text, str) for text in value.values()) or all(map(str.isdecimal, value)):
        return value
    return [{"title": heading, "text": text} for heading, text in value.items()]


def _heading(value: Any) -> str:
    is_turn = isinstance(value, dict) and first_named(value, SPEAKERS)  # whose "name" is its speaker's
    return string_named(value, _HEADINGS if is_turn else (*_HEADINGS, "name"))


def string_named(value: Any, wanted: Iterable[str]) -> str:
    name = first_named(value, wanted) if isinstance(value, dict) else None
    return value[name] if name and isinstance(value[name], str) else ""


def strings_in(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields every string with its path, as ingest.text_field would give it."""
    for name, value in fields.items():
        waiting = [value]
        for item in waiting:
            if isinstance(item, str):
                yield prefix + name, item
            elif isinstance(item, list):
                waiting += item
            elif isinstance(item, dict):
                yield from strings_in(item, f"{prefix}{name}.")
