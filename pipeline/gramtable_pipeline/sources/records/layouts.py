"""Which of a record's fields play which role, by their names."""

import re
from functools import lru_cache
from typing import NamedTuple

from gramtable_pipeline.sources.records.nested import first_named, folded

# In each list, the first name that a record has is the one used.
TEXT_NAMES = ("text", "content", "contents", "body", "abstract", "article", "document", "passage", "sentence")
ID_NAMES = ("id", "_id", "doc_id", "docid", "uid", "url")
_TITLE_NAMES = ("title", "headline")
_URL_NAMES, _PAGE_NAMES = ("url", "source_url", "link"), ("page", "page_number")
_TURNS_NAMES = ("messages", "conversations", "conversation", "dialog", "dialogue", "turns", "utterances", "chat")
_ASKING_NAMES = ("instruction", "question", "prompt", "query", "problem", "input", "inputs")
_SYSTEM_NAMES = ("system", "system_prompt")
# Of these, all that a record has are used.
_PROMPT_NAMES = ("history", "instruction", "context", "contexts", "support", *_ASKING_NAMES[1:], "choices", "options")
_ANSWER_NAMES = (
    *("solution", "output", "response", "completion", "chosen"),
    *("answer", "answers", "correct_answer", "target", "targets"),
)
_REASONS_NAMES = ("reasoning", "rationale", "explanation")
_SECTIONS_NAMES = (
    *("sections", "body_text", "body", "full_text", "fulltext", "paragraphs", "chapters", "pdf_parse", "back_matter"),
)
_WIKIMEDIA_NAMES = ("article_body", "name", "identifier", "namespace", "page_id", "in_language")

_ENDS_LIKE_TEXT = re.compile(r"(?i:[ _.-](?:text|content|body))\s*\Z|[a-z](?:Text|Content|Body)\Z")
_EVERY_ITEM = re.compile(r"\[\*?\]|\.\*(?=\.|\Z)")
_INDEX = re.compile(r"\[(\d+)\]")

Path = tuple[str, ...]


class Layout(NamedTuple):
    """Names are spelled as the record spells them. The text is in the first of these roles that holds any."""

    paths: tuple[Path, ...]  # those that ingest.text_field names, or the one that is known to hold text
    sections: tuple[str, ...] = ()  # a paper's, after its abstract
    turns: str | None = None
    prompt: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    system: str | None = None
    id: str | None = None
    title: str | None = None
    urls: tuple[str, ...] = ()
    pages: tuple[str, ...] = ()
    categories: str | None = None
    wikimedia: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # named by ingest.text_field

    @property
    def text(self) -> str | None:
        """The field that the text begins in, if that is sure from its name."""
        return self.paths[0][0] if self.paths else None

    @property
    def text_names(self) -> list[str]:
        return [path[0] for path in self.paths] or [*self.prompt, *self.answers]

    @property
    def labels(self) -> list[str]:
        return list(filter(None, (self.id, self.title, *self.urls, *self.pages, self.categories)))

    @property
    def names(self) -> list[str]:
        """The fields that a document needs."""
        others = () if self.paths else (self.turns, self.system)
        names = (*self.text_names, *self.sections, *others, *self.labels, *self.wikimedia)
        return list(dict.fromkeys(filter(None, names)))


@lru_cache(maxsize=256)
def layout_of(names: tuple[str, ...], text_fields: tuple[str, ...]) -> Layout:
    def one(wanted: tuple[str, ...]) -> str | None:
        return first_named(names, wanted)

    def every(wanted: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(None, (one((name,)) for name in wanted)))

    layout = Layout((), id=one(ID_NAMES), title=one(_TITLE_NAMES), categories=one(("categories",)))
    layout = layout._replace(urls=every(_URL_NAMES), pages=every(_PAGE_NAMES))
    if text_fields:
        found = {field: _path(names, field) for field in _split_at_commas(names, text_fields)}
        missing = tuple(field for field, path in found.items() if not path)
        return layout._replace(paths=tuple(filter(None, found.values())), missing=missing)
    alike = [name for name in names if _ENDS_LIKE_TEXT.search(name)]
    text = one(TEXT_NAMES) or (alike[0] if len(alike) == 1 else None)
    sections = every(_SECTIONS_NAMES)
    if text and folded(text) == "abstract":  # any other field that is named like a text is the paper's body
        sections = tuple(dict.fromkeys((*sections, *every(("article", "document", "paper")), *alike)))
    if sections and (not text or text in sections or folded(text) == "abstract"):
        layout = layout._replace(sections=every(("abstract",)) + sections)
    # Some corpora keep a conversation's last reply beside it. And "data" is a conversation only in a record with an ID.
    turns = one(_TURNS_NAMES) or (layout.id and one(("data",)))
    if (one(_ASKING_NAMES) or turns) and (answers := every(_ANSWER_NAMES)):
        layout = layout._replace(prompt=every(_PROMPT_NAMES), answers=every(_REASONS_NAMES) + answers)
    if {"name", "identifier"}.issubset(names) or {"namespace", "source_text"}.issubset(names):
        layout = layout._replace(wikimedia=every(_WIKIMEDIA_NAMES))
    return layout._replace(paths=((text,),) if text else (), turns=turns or None, system=one(_SYSTEM_NAMES))


def column_numbers(text_fields: tuple[str, ...]) -> list[int]:
    """Returns the numbers that ingest.text_field gives, if it gives nothing else."""
    fields = _split_at_commas((), text_fields)
    return list(map(int, fields)) if all(field.isdecimal() and len(field) < 10 for field in fields) else []


def _split_at_commas(names: tuple[str, ...], text_fields: tuple[str, ...]) -> list[str]:
    """Commas part several fields, unless they are in a field's own name."""
    parts = ([field] if first_named(names, [field]) else field.split(",") for field in text_fields)
    return [field.strip() for part in parts for field in part]


def _path(names: tuple[str, ...], field: str) -> Path:
    if name := first_named(names, [field]):
        return (name,)
    if numbers := column_numbers((field,)):
        return names[numbers[0] - 1 : numbers[0]]
    top, *below = _INDEX.sub(r".\1", _EVERY_ITEM.sub("", field)).split(".")
    return (name, *below) if (name := first_named(names, [top])) else ()
