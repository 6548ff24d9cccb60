"""From one record's named fields to a document, for JSON, CSV, Parquet and datasets alike."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from gramtable.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.containers.charsets import BAD_BYTE, NOT_IN_ENCODING, OR_MARK
from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.documents.titles import plain_title
from gramtable_pipeline.sources.notices import note
from gramtable_pipeline.sources.records.chat import BadConversation, Turn, rendered, turns_of
from gramtable_pipeline.sources.records.data_files import holds_prose
from gramtable_pipeline.sources.records.layouts import Layout, layout_of
from gramtable_pipeline.sources.records.nested import as_sections, folded, prose_of, strings_in, values_at
from gramtable_pipeline.sources.wikipedia import wikimedia

CHECKED_RECORDS = 32  # at the start of a file, in which the text is compared with the other fields
_LISTED_FIELDS, _LISTED_CHARACTERS = 30, 60
_WORDS = re.compile(r"[^\W\d]\W?\s|[^\0-\x7f]")
_PAGE = re.compile(r"\s*([0-9]{1,9})(?:\.0)?\s*")  # CSV has only strings, and pandas makes floats of a column with gaps
_ONE_WORD = re.compile(r"[!-~]+")
_UNNAMED = re.compile(r"#\d+")
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "a number", float: "a number"}


class _Text(NamedTuple):
    text: str
    read_from: tuple[str, ...]  # paths, with dots
    turns: tuple[Turn, ...] = ()


class _NoText(Exception):
    """A record has no field for the text, or one that holds something else: then the path and the value are given."""


class FieldReader:
    """Makes records of the fields in one file, or in its part from the byte `start` on."""

    def __init__(self, file: str, config: IngestConfig, start: int = 0) -> None:
        self._file, self._name, self._config, self._start = file, PurePath(file).name, config, start
        self._checked, self._read_characters, self._unread_characters = 0, 0, Counter[str]()

    def unnamed(self, text: str, number: int) -> Document:
        """Makes a document of a record that has no ID of its own."""
        position = f"@{self._start}#{number}" if self._start else f"#{number}"
        return Document(self._name, "", text, file=self._file, position=position)

    def record(self, fields: Mapping[str, Any], number: int) -> Record:
        config, position = self._config, f"record {number}"
        layout = layout_of(tuple(fields), config.text_field)
        document = Document(own, "", "") if (own := _label(fields, layout.id)) else self.unnamed("", number)
        if layout.urls or layout.pages:
            document = document._replace(url=_url(fields, layout), page=_page(fields, layout))
        if (layout.wikimedia or len(fields) == 1) and (article := wikimedia.article_in(fields, layout, document)):
            return article
        try:
            found = _text_in(fields, layout)
        except _NoText as error:
            if not config.text_field and (inner := _only_nested_record(fields, config)):
                return self.record(inner | {name: fields[name] for name in layout.labels if fields[name]}, number)
            return Malformed(position, self._explain(fields, *error.args), is_data=not holds_prose(fields))
        if config.categories and (skipped := _outside_categories(fields, layout, config.categories)):
            return skipped
        if BAD_BYTE in found.text:
            return Malformed(position, NOT_IN_ENCODING)
        self.check_choice(fields)
        title, text = _label(fields, layout.title), found.text
        if found.turns and config.chat_template:
            try:
                text = rendered(found.turns, config.chat_template)
            except BadConversation as error:
                return Malformed(position, f"the chat template refuses it ({error})")
        elif len(found.read_from) == 1 and folded(found.read_from[0].rpartition(".")[2]) == "abstract":
            from gramtable_pipeline.sources.arxiv.tex.abstract import clean_abstract  # other records need none of TeX

            return document._replace(title=clean_abstract(title), text=clean_abstract(text))
        return document._replace(title=plain_title(title, config), text=text)

    def row(self, cells: dict[str, str], number: int) -> Record:
        """Makes a record of a table's row. Its other columns come before its text, each under its header."""
        layout = layout_of(tuple(cells), self._config.text_field)
        if self._config.text_field or self._config.chat_template:
            return self.record(cells, number)
        self._checked, has_own_text = CHECKED_RECORDS, has_text(cells, self._config)
        record = self.record(cells if has_own_text else cells | {"text": ""}, number)
        if not isinstance(record, Document):
            return record
        read = {*layout.names, "#1", "Unnamed: 0"} if has_own_text else ()  # with pandas' index
        facts = (
            f"{name}: " * (not _UNNAMED.fullmatch(name)) + value.strip()
            for name, value in cells.items()
            if name not in read and value.strip()
        )
        return record._replace(text=prose_of("\n".join(facts), record.text))

    def check_choice(self, fields: Mapping[str, Any]) -> None:
        """Warns if the first records lack a named field, or have twice the text in a field that is not read."""
        if self._checked >= CHECKED_RECORDS:
            return
        self._checked += 1
        layout = layout_of(tuple(fields), self._config.text_field)
        if layout.missing and layout.paths:
            missing = _listed(layout.missing)
            note("", f"{self._file} has records with no field {missing}, which ingest.text_field names.")
        if self._config.text_field or wikimedia.is_article(fields, layout) or not has_text(fields, self._config):
            return
        found = _text_in(fields, layout)
        self._read_characters += len(found.text)
        for path, text in strings_in({name: fields[name] for name in fields if name not in found.read_from}):
            self._unread_characters[path] += len(text) * holds_prose({path: text})
        for path, _ in self._unread_characters.most_common(1):
            field = path.partition(".")[0]
            unread = sum(size for other, size in self._unread_characters.items() if other.partition(".")[0] == field)
            if unread > 2 * self._read_characters + 20:
                self._checked = CHECKED_RECORDS
                note(
                    "files with a longer field unread",
                    f"{self._file}: the text is taken from {_listed(found.read_from)}, but {_listed([path])} is much "
                    "longer. Choose with ingest.text_field, which takes several fields.",
                )

    def _explain(self, fields: Mapping[str, Any], path: str = "", value: object = None) -> str:
        wanted, names = self._config.text_field, _listed(_paths(fields))
        if not path:
            lacks = f"no field {_listed(wanted)}" if wanted else "no field that is known to hold text"
            return f"it has {lacks}: it has {names}. Name the text's field with --set ingest.text_field=NAME"
        remedy = f"Name a field of text with --set ingest.text_field=NAME; it has {names}"
        return f"its field '{path}' holds {kind_of(value)}, not text. {remedy}"


def _only_nested_record(fields: Mapping[str, Any], config: IngestConfig) -> dict[str, Any] | None:
    """Finds the one object with text that a record holds, as a search engine's hit does in `_source`."""
    objects = [value for value in fields.values() if isinstance(value, dict)]
    found = [
        own for value in objects if (own := value if has_text(value, config) else _only_nested_record(value, config))
    ]
    return found[0] if len(found) == 1 else None


def has_text(fields: Any, config: IngestConfig) -> bool:
    if not isinstance(fields, dict):
        return False
    try:
        _text_in(fields, layout_of(tuple(fields), config.text_field))
    except _NoText:
        return False
    return True


def _text_in(fields: Mapping[str, Any], layout: Layout) -> _Text:
    if len(layout.paths) == 1 and not layout.sections and len(path := layout.paths[0]) == 1:
        return _Text(_as_text(path[0], fields[path[0]]), path)  # most records, so it is quick
    # Beside an abstract, a field of one word is a file's name or the like.
    is_word = _ONE_WORD.fullmatch if layout.sections[1:] else lambda _: False
    sections = [
        "" if isinstance(own := fields[name], str) and is_word(own) else as_sections(own) for name in layout.sections
    ]
    bodies = (value for name, value in zip(layout.sections, sections, strict=True) if folded(name) != "abstract")
    if prose_of(*bodies) or any(isinstance(value, list | dict) and prose_of(value) for value in sections):
        return _Text(prose_of(*sections), layout.sections)
    values = [(".".join(path), value) for path in layout.paths for value in values_at(fields[path[0]], path[1:])]
    if values:
        texts = [_as_text(*found) for found in values]
        return _Text(texts[0] if len(texts) == 1 else prose_of(*texts), tuple(dict(values)))
    system = [Turn("system", prose_of(fields[layout.system]))] if layout.system else []
    if layout.turns and (turns := _turns(layout.turns, fields[layout.turns])):
        reply = prose_of(*(fields[name] for name in layout.answers)) if turns[-1].role in ("user", "human") else ""
        read_from = (layout.system, layout.turns, *(layout.answers if reply else ()))
        return _conversation([*system, *turns, Turn("assistant", reply)], *read_from)
    if layout.prompt and (pair := _pair(fields, layout)):
        return _conversation([*system, *pair], layout.system, *layout.prompt, *layout.answers)
    if any(fields[name] in (None, [], "") for name in (layout.turns, *layout.sections) if name and name != "data"):
        return _Text("", ())
    raise _NoText


def _turns(name: str, messages: Any) -> list[Turn]:
    if not isinstance(messages, list) or (folded(name) == "data" and not all(isinstance(m, str) for m in messages)):
        return []
    return turns_of(messages)


def _pair(fields: Mapping[str, Any], layout: Layout) -> list[Turn]:
    """Returns a question and its answer as two turns, or none if the fields only have such names."""
    asked, answers = ([fields[name] for name in names] for names in (layout.prompt, layout.answers))
    prompt = prose_of(*map(as_sections, asked))
    if prompt and not any(isinstance(value, list | dict) for value in asked):  # beside choices, a number is an index
        answers = [str(answer) if isinstance(answer, int | float) else answer for answer in answers]
    reply = prose_of(*dict.fromkeys(map(prose_of, answers)))
    if not reply and any(answer and isinstance(answer, list | dict) for answer in answers):
        return []
    # Tables of numbers and settings of tools have an input and an output too.
    if folded(layout.prompt[0]).startswith("input") and not _WORDS.search(prompt + reply):
        return []
    return [Turn("user", prompt), Turn("assistant", reply)] if prompt or asked[0] in (None, "") else []


def _as_text(path: str, value: Any) -> str:
    if value is None or value != value or value == []:  # pandas writes a missing value as NaN
        return ""
    if isinstance(value, bytes):  # some writers of Parquet don't mark their strings
        return value.decode("utf-8", OR_MARK)
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict) and (text := prose_of(value)):
        return text
    raise _NoText(path, value)


def _conversation(turns: list[Turn], *names: str | None) -> _Text:
    spoken = tuple(turn for turn in turns if turn.text)
    return _Text(prose_of(*(turn.text for turn in spoken)), tuple(filter(None, names)), spoken)


def _label(fields: Mapping[str, Any], name: str | None) -> str:
    value = fields[name] if name else None
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, int | float) and value == value else ""


def _url(fields: Mapping[str, Any], layout: Layout) -> str:
    urls = ((name, fields[name]) for name in layout.urls if isinstance(fields[name], str) and fields[name])
    return next((url for name, url in urls if folded(name) == "url" or url.startswith(("http://", "https://"))), "")


def _page(fields: Mapping[str, Any], layout: Layout) -> int | None:
    return next((int(found[1]) for name in layout.pages if (found := _PAGE.fullmatch(_label(fields, name)))), None)


def _outside_categories(fields: Mapping[str, Any], layout: Layout, wanted: tuple[str, ...]) -> Skipped | None:
    if layout.categories is None:
        return Skipped("without categories")
    own = set(_categories(str(fields[layout.categories] or "")))
    own |= {category.partition(".")[0] for category in own}
    return Skipped("in other categories") if own.isdisjoint(_categories(" ".join(wanted))) else None


def _categories(listing: str) -> list[str]:
    """Splits a listing of categories: by spaces as arXiv does, by commas, or as a list's text."""
    return re.findall(r"[\w.-]+", listing.casefold())


def _listed(names: Iterable[str]) -> str:
    shown = [f"'{printable(name[:_LISTED_CHARACTERS])}'" for name in islice(names, _LISTED_FIELDS + 1)]
    return ", ".join(shown[:_LISTED_FIELDS]) + " and more" * (len(shown) > _LISTED_FIELDS) or "no fields"


def _paths(fields: Mapping[str, Any]) -> Iterator[str]:
    """Yields the fields' names as ingest.text_field would give them, the outer ones first."""
    objects = [("", fields)]
    for prefix, inner in objects:
        for name, value in inner.items():
            if isinstance(first := value[0] if isinstance(value, list) and value else value, dict) and first:
                objects.append((f"{prefix}{name}.", first))
            else:
                yield prefix + name


def kind_of(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), type(value).__name__)
