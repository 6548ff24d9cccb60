"""From one record's named fields to a document, for JSON, CSV, Parquet and datasets alike."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from gramtable_pipeline.cli.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.charsets import BAD_BYTE, NOT_IN_ENCODING, OR_MARK
from gramtable_pipeline.sources.records import Document, Malformed, Record, Skipped

# In each list, the first name that a record has is the one used.
TEXT_NAMES = ("text", "content", "contents", "body", "abstract", "article", "document", "passage", "sentence")
_ID_NAMES = ("id", "_id", "doc_id", "docid", "uid", "url")
_TITLE_NAMES = ("title", "headline")
_ENDS_LIKE_TEXT = re.compile(r"(?i:[ _.-](?:text|content|body))\s*\Z|[a-z](?:Text|Content|Body)\Z")
_LISTED_FIELDS, _LISTED_CHARACTERS = 30, 60
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "a number", float: "a number"}


class Layout(NamedTuple):
    """Which fields play which role, spelled as the record spells them."""

    text: str | None
    below: tuple[str, ...]  # the rest of a dotted path to the text
    id: str | None
    title: str | None
    categories: str | None
    is_abstract: bool

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.text, self.id, self.title, self.categories) if name))


@lru_cache(maxsize=256)
def layout_of(names: tuple[str, ...], text_field: str) -> Layout:
    below: list[str] = []
    if not text_field:
        alike = [name for name in names if _ENDS_LIKE_TEXT.search(name)]
        text = _first(names, TEXT_NAMES) or (alike[0] if len(alike) == 1 else None)
    elif not (text := _first(names, [text_field])):
        top, *below = text_field.split(".")
        text = _first(names, [top])
    is_abstract = _folded([text or "", *below][-1]) == "abstract"
    identifier, title, categories = (_first(names, wanted) for wanted in (_ID_NAMES, _TITLE_NAMES, ["categories"]))
    return Layout(text, tuple(below), identifier, title, categories, is_abstract)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _first(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Finds the first wanted name among a record's fields. An exact spelling wins over one in another case."""
    spellings = {_folded(name): name for name in names} | {name: name for name in names}
    return next(filter(None, (spellings.get(name) or spellings.get(_folded(name)) for name in wanted)), None)


def record_of(fields: Mapping[str, Any], config: IngestConfig, file: str, number: int) -> Record:
    """Makes a record of some fields. Its file and its number stand in for an ID that it lacks."""
    layout = layout_of(tuple(fields), config.text_field)
    try:
        text = _text_in(fields, layout)
    except KeyError:
        return Malformed(f"record {number}", no_text_field(_paths(fields), config))
    if config.categories and (skipped := _outside_categories(fields, layout, config.categories)):
        return skipped
    if text is None or text != text:  # pandas writes a missing value as NaN
        return Skipped("empty")
    if isinstance(text, bytes):  # some writers of Parquet don't mark their strings
        text = text.decode("utf-8", OR_MARK)
    if not isinstance(text, str):
        name = ".".join((layout.text or "", *layout.below))
        remedy = f"Name a field of text with --set ingest.text_field=NAME; it has {_listed(_paths(fields))}"
        return Malformed(f"record {number}", f"its field '{name}' holds {kind_of(text)}, not text. {remedy}")
    if BAD_BYTE in text:
        return Malformed(f"record {number}", NOT_IN_ENCODING)
    title = _label(fields, layout.title)
    if layout.is_abstract:
        from gramtable_pipeline.sources.tex.abstract import clean_abstract  # other records need none of TeX

        title, text = clean_abstract(title), clean_abstract(text)
    return Document(_label(fields, layout.id) or f"{file}#{number}", title, text)


def has_text(fields: Mapping[str, Any], config: IngestConfig) -> bool:
    try:
        return isinstance(_text_in(fields, layout_of(tuple(fields), config.text_field)), str | None)
    except KeyError:
        return False


def _text_in(fields: Mapping[str, Any], layout: Layout) -> Any:
    if layout.text is None:
        raise KeyError
    value = fields[layout.text]
    for name in layout.below:
        if value is None:
            break
        if not isinstance(value, dict):
            raise KeyError(name)
        value = value[_first(value, [name])]
    return value


def _label(fields: Mapping[str, Any], name: str | None) -> str:
    value = fields[name] if name else None
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, int | float) and value == value else ""


def _outside_categories(fields: Mapping[str, Any], layout: Layout, wanted: tuple[str, ...]) -> Skipped | None:
    if layout.categories is None:
        return Skipped("without categories")
    own = set(_categories(str(fields[layout.categories] or "")))
    own |= {category.partition(".")[0] for category in own}
    return Skipped("in other categories") if own.isdisjoint(_categories(" ".join(wanted))) else None


def _categories(listing: str) -> list[str]:
    """Splits a listing of categories: by spaces as arXiv does, by commas, or as a list's text."""
    return re.findall(r"[\w.-]+", listing.casefold())


def no_text_field(names: Iterable[str], config: IngestConfig) -> str:
    lacks = f"no field '{config.text_field}'" if config.text_field else "no field that is known to hold text"
    return f"it has {lacks}: it has {_listed(names)}. Name the text's field with --set ingest.text_field=NAME"


def _listed(names: Iterable[str]) -> str:
    shown = [f"'{printable(name[:_LISTED_CHARACTERS])}'" for name in islice(names, _LISTED_FIELDS + 1)]
    return ", ".join(shown[:_LISTED_FIELDS]) + " and more" * (len(shown) > _LISTED_FIELDS) or "no fields"


def _paths(fields: Mapping[str, Any]) -> Iterator[str]:
    """Yields the fields' names as ingest.text_field would give them, the outer ones first."""
    objects = [("", fields)]
    for prefix, inner in objects:
        for name, value in inner.items():
            if isinstance(value, dict) and value:
                objects.append((f"{prefix}{name}.", value))
            else:
                yield prefix + name


def kind_of(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), type(value).__name__)
