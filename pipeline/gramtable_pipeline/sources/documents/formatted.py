"""Office files, PDFs, e-books, web pages and notebooks. Each file is a document, cut as a long text is."""

import io
import re
from collections.abc import Iterator

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import BAD_BYTE, NOT_IN_ENCODING
from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.containers.entries import is_zip
from gramtable_pipeline.sources.document import Document, Record
from gramtable_pipeline.sources.documents import converters
from gramtable_pipeline.sources.documents.confined import UNCONVERTED, Unconverted, converted
from gramtable_pipeline.sources.documents.plain_text import TAG, documents_of, with_fields
from gramtable_pipeline.sources.documents.titles import front_matter_of
from gramtable_pipeline.sources.notices import note, skipped_by_name

_HTML = re.compile(
    r"\s*+(?>(?><\?xml.*?\?>|<!--.*?-->)\s*+)*+<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE | re.DOTALL
)
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_NOTEBOOK = re.compile(r'\s*\{\s*"cells"\s*:\s*\[\s*\{\s*"(?:cell_type|attachments)"')
_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_OFFICE_SUFFIX = re.compile(r"\.(?:do[ct][xm]?|xl[st][xmb]?|pp[ts][xm]?|potx|od[tsp]|epub|msg)")
_NEVER_TEXT = re.compile(r"\.(?:pdf|(?:doc|xls|ppt)[xm]|od[tsp]|epub)")
_PACKAGE = re.compile(
    rb"mimetype.{0,40}?application/(?:epub|vnd\.oasis)|\[Content_Types].*(?:word/document|xl/workbook|ppt/presentation)",
    re.DOTALL,
)
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # Office's older formats, and the newer ones when they are encrypted
_RUN_OCR = "with no text. Run OCR on it first"


def _is_pdf(content: Content) -> bool:
    return content.head.startswith(b"%PDF-") or (content.suffix == ".pdf" and b"%PDF-" in content.head[:1024])


def _is_office(content: Content) -> bool:
    if content.head.startswith(b"{\\rtf") or (is_zip(content.head) and _PACKAGE.match(content.head, 30)):
        return True
    return bool(_OFFICE_SUFFIX.fullmatch(content.suffix)) and content.head.startswith((b"PK", _COMPOUND_FILE))


def _is_damaged(content: Content) -> bool:
    """Tells whether a file is not what its name says, and is no pointer of Git LFS either."""
    return bool(_NEVER_TEXT.fullmatch(content.suffix)) and not content.head.startswith(b"version https://git-lfs.")


def _is_html(content: Content) -> bool:
    if content.suffix in _HTML_SUFFIXES:
        return content.opening.lstrip().startswith("<") or TAG.search(content.opening) is not None
    return _HTML.match(content.opening) is not None


def _is_notebook(content: Content) -> bool:
    return bool(_NOTEBOOK.match(content.opening)) or (content.suffix, content.opening.lstrip()[:1]) == (".ipynb", "{")


def recognises(content: Content) -> bool:
    if content.suffix in _TABLE_SUFFIXES:  # a server's error page, saved in place of a corpus, must not pass for one
        return False
    return any(test(content) for test in (_is_pdf, _is_office, _is_damaged, _is_notebook, _is_html))


def read(content: Content) -> Iterator[Record]:
    """Reads a file, or skips it by name. It is not set aside as malformed, so one locked PDF fails no folder."""
    try:
        whole = _converted(content)
    except Unconverted as error:
        return skipped_by_name(UNCONVERTED, content.name, str(error))
    if _is_pdf(content) and not whole.text:
        return skipped_by_name("scanned PDFs", content.name, f"it is a scanned PDF, {_RUN_OCR}")
    return documents_of(io.StringIO(whole.text), content, whole)


def _converted(content: Content) -> Document:
    if _is_pdf(content):
        document, scanned_pages = converted(converters.pdf_text, content.stream.read(limits.CONVERTED_BYTES + 1))
        if document.text and scanned_pages:
            note("scanned pages", f"{content.name} has scanned pages, {_RUN_OCR}.", scanned_pages)
        return document
    if _is_office(content):
        suffix = content.suffix if _OFFICE_SUFFIX.fullmatch(content.suffix) else ""
        return converted(converters.office_text, content.stream.read(limits.CONVERTED_BYTES + 1), suffix)
    if _is_damaged(content):
        raise Unconverted("it is damaged, or is not what its name says")
    if BAD_BYTE in (markup := content.text().read(limits.CONVERTED_BYTES + 1)):
        raise Unconverted(NOT_IN_ENCODING)
    fields, markup = front_matter_of(markup, content.config)
    converter = converters.notebook_text if _is_notebook(content) else converters.html_text
    return with_fields(converted(converter, markup), fields)
