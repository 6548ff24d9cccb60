"""From a source to parts, and from a part to records, through the reader that recognises its content."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.charsets import BAD_BYTE, NOT_IN_ENCODING
from gramtable_pipeline.sources.content import Content, open_content
from gramtable_pipeline.sources.readers import (
    archive,
    delimited,
    json_values,
    latex,
    mediawiki,
    parquet,
    plain_text,
    saved_dataset,
    wikiextractor,
)
from gramtable_pipeline.sources.records import GAP, Document, Malformed, Part, Record, Skipped

NOT_TEXT = "files that are not text"
_SURROGATE = re.compile("[\ud800-\udfff]")


class FormatReader(Protocol):
    """A module in `readers`. It may also have `split`, and `claim`: see docs/architecture.md."""

    def recognises(self, content: Content) -> bool: ...

    def read(self, content: Content) -> Iterator[Record]: ...


# The first that recognises some content reads it.
_READERS: tuple[FormatReader, ...] = (parquet, mediawiki, wikiextractor, json_values, latex, delimited, plain_text)
_CLAIMS = (saved_dataset.claim, mediawiki.claim, latex.claim)


def parts_of(files: list[Path], config: IngestConfig) -> list[Part]:
    """Divides a source's files into parts for tasks. The parts don't depend on the number of tasks."""
    parts: list[Part] = []
    for claim in _CLAIMS:
        claimed, files = claim(files, config)
        parts += claimed
    for path in files:
        size = path.stat().st_size
        pieces = _split(path, config) if size > limits.PART_BYTES else None
        parts += pieces or [Part(str(path), size, partial(_read_file, path))]
    return sorted(parts, key=lambda part: Path(part.file))


def _split(path: Path, config: IngestConfig) -> list[Part] | None:
    with open_content(path, config) as content:
        split = None if archive.recognises(content) else getattr(_reader_of(content), "split", None)
        return split(content) if split else None


def _reader_of(content: Content) -> FormatReader | None:
    return next((reader for reader in _READERS if reader.recognises(content)), None)


def _read_file(path: Path, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config) as content:
        yield from _read_content(content)


def _read_content(content: Content) -> Iterator[Record]:
    if archive.recognises(content):
        return archive.read(content, _read_content)
    reader = _reader_of(content)
    return reader.read(content) if reader else iter([Skipped(NOT_TEXT)])


def read_part(part: Part, config: IngestConfig) -> Iterator[Record]:
    for record in part.read(config):
        yield _checked(record) if isinstance(record, Document) else record


def _checked(document: Document) -> Record:
    """Applies the checks that a document from any reader must pass."""
    if len(document.text) > limits.RECORD_CHARACTERS:
        return Malformed(f"document {_encodable(document.id)}", limits.TOO_LONG)
    if BAD_BYTE in document.text:
        return Malformed(f"document {_encodable(document.id)}", NOT_IN_ENCODING)
    text = _encodable(document.text)
    if not text.replace(GAP, "").strip():
        return Skipped("empty")
    return Document(_encodable(document.id), _encodable(document.title), text, tuple(map(_encodable, document.names)))


def _encodable(text: str) -> str:
    """Makes a gap of half a surrogate pair, which JSON can spell, as when an emoji was cut in two."""
    with suppress(UnicodeEncodeError):
        text.encode()
        return text
    return _SURROGATE.sub(GAP, text)
