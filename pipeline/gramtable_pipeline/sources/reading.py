"""From a source to parts, and from a part to records, through the reader that recognises its content."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv import latex
from gramtable_pipeline.sources.containers import archive
from gramtable_pipeline.sources.containers.charsets import BAD_BYTE, NOT_IN_ENCODING
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.document import GAP, Document, Malformed, Part, Record, Skipped
from gramtable_pipeline.sources.documents import formatted, mail, plain_text, warc
from gramtable_pipeline.sources.ids import Ids
from gramtable_pipeline.sources.notices import Notice, skipped_by_name, with_notices
from gramtable_pipeline.sources.records import delimited, json_values, parquet, saved_dataset
from gramtable_pipeline.sources.records.data_files import DATA, lists_checksums, unless_data
from gramtable_pipeline.sources.redaction import encodable, label, redacted, url_label
from gramtable_pipeline.sources.wikipedia import mediawiki, wikiextractor
from gramtable_schemas.markdown import lead_after

NOT_TEXT = "files that are not text"
_SPLITS_AT_ONCE = 16  # in a bucket, splitting a file is mostly waiting


class FormatReader(Protocol):
    """A module that reads a format. It may also have `split`, and `claim`: see docs/architecture.md."""

    def recognises(self, content: Content) -> bool: ...

    def read(self, content: Content) -> Iterator[Record]: ...


# The first that recognises some content reads it.
_READERS: tuple[FormatReader, ...] = (
    *(parquet, warc, formatted, mediawiki, wikiextractor),
    *(json_values, latex, delimited, plain_text),
)
_CLAIMS = (saved_dataset.claim, mediawiki.claim, latex.claim)


def parts_of(files: list[Location], config: IngestConfig, named: bool) -> list[Part]:
    """Divides a source's files into parts for tasks. The parts don't depend on the number of tasks.

    A file that the user has not `named` may be something else than a corpus.
    """
    parts: list[Part] = []
    for claim in _CLAIMS:
        claimed, files = claim(files, config)
        parts += claimed
    large = [path for path in files if path.stat().st_size > limits.PART_BYTES]
    with ThreadPoolExecutor(_SPLITS_AT_ONCE) as pool:
        splits = dict(zip(large, pool.map(partial(_split, config=config), large), strict=True))
    for path in files:
        size, pieces = path.stat().st_size, splits.get(path)
        if pieces and not named:
            pieces = [piece._replace(read=partial(_read_found, piece)) for piece in pieces]
        parts += pieces or [Part(str(path), size, partial(_read_file, path, named))]
    return sorted(parts, key=lambda part: part.file.split("/"))


def _split(path: Location, config: IngestConfig) -> list[Part] | None:
    with open_content(path, config) as content:
        is_container = archive.recognises(content) or mail.recognises(content)
        split = None if is_container else getattr(_reader_of(content), "split", None)
        return split(content) if split else None


def _reader_of(content: Content) -> FormatReader | None:
    return next((reader for reader in _READERS if reader.recognises(content)), None)


def _read_found(part: Part, config: IngestConfig) -> Iterator[Record]:
    return unless_data(part.read(config), part.file)


def _read_file(path: Location, named: bool, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config) as content:
        yield from _read_content(content, named)


def _read_content(content: Content, named: bool = False) -> Iterator[Record]:
    if archive.recognises(content) and not formatted.recognises(content):
        return archive.read(content, _read_content)
    if mail.recognises(content):
        return mail.read(content, _read_content)
    if not (reader := _reader_of(content)):
        return iter([Skipped(NOT_TEXT)])
    if named:
        return reader.read(content)
    if reader is plain_text and lists_checksums(content.name, content.opening):
        return iter([Skipped("lists of checksums")])
    if reader is delimited and delimited.holds_only_numbers(content):
        return skipped_by_name(DATA, content.name, "it holds only numbers. To read it, give it as an input")
    return unless_data(reader.read(content), content.name)


def read_part(part: Part, config: IngestConfig) -> Iterator[Record | Notice]:
    return with_notices(_storable_records(part, config))


def _storable_records(part: Part, config: IngestConfig) -> Iterator[Record]:
    ids, before = Ids(part.base, config), ""
    for record in part.read(config):
        if isinstance(record, Document):
            # From redacted text, because a pattern may match around a heading and not in it.
            lead = lead_after(before) if record.piece and not record.is_code else ""
            checked = ids.exclusion(record) or _storable(record, lead, ids, config)
            before = lead + checked.text if isinstance(checked, Document) else lead
            yield checked
        elif isinstance(record, Malformed):  # its reason may quote it
            yield record._replace(reason=redacted(record.reason, config.redact, counting=False))
        else:
            yield record


def _storable(document: Document, lead: str, ids: Ids, config: IngestConfig) -> Record:
    """Applies the checks that a document from any reader must pass, and takes out what must not be stored."""
    if (is_long := len(document.text) > limits.RECORD_CHARACTERS) or BAD_BYTE in document.text:
        name = ids.of(document._replace(position="")) + document.position
        return Malformed(f"document {name}", limits.TOO_LONG if is_long else NOT_IN_ENCODING)
    text = redacted(encodable(document.text), config.redact)
    if not text.replace(GAP, "").strip():
        return Skipped("empty")
    names = tuple(map(encodable, document.names))
    if text is not document.text:
        names = tuple(name for name in names if label(name, config.redact) == name)
    return Document(
        ids.of(document, text),
        label(document.title, config.redact),
        text,
        names,
        url=url_label(document.url, config.redact) if len(document.url) <= limits.URL_CHARACTERS else "",
        description=label(document.description, config.redact),
        page=document.page,
        piece=document.piece,
        lead=lead,
        is_code=document.is_code,
    )
