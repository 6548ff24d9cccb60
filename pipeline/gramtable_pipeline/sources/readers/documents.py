"""HTML, PDF, Word documents and notebooks. Each file is a document, cut as a long text is."""

import io
import re
from collections.abc import Iterator

from gramtable_pipeline.sources import converters, limits
from gramtable_pipeline.sources.archives.zip_entries import is_zip
from gramtable_pipeline.sources.charsets import BAD_BYTE, NOT_IN_ENCODING
from gramtable_pipeline.sources.confined import Unconverted, converted
from gramtable_pipeline.sources.content import Content
from gramtable_pipeline.sources.notices import skipped_by_name
from gramtable_pipeline.sources.readers.plain_text import TAG, documents_of, with_fields
from gramtable_pipeline.sources.records import Document, Record
from gramtable_pipeline.sources.titles import front_matter_of

_HTML = re.compile(
    r"\s*+(?>(?><\?xml.*?\?>|<!--.*?-->)\s*+)*+<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE | re.DOTALL
)
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_NOTEBOOK = re.compile(r'\s*\{\s*"cells"\s*:\s*\[\s*\{\s*"(?:cell_type|attachments)"')
_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")


def is_pdf(content: Content) -> bool:
    return content.head.startswith(b"%PDF-") or (content.suffix == ".pdf" and b"%PDF-" in content.head[:1024])


def _is_docx(content: Content) -> bool:
    opens_package = content.head.startswith(b"[Content_Types].xml", 30) and b"word/document.xml" in content.head
    return is_zip(content.head) and (content.suffix in (".docx", ".docm") or opens_package)


def _is_html(content: Content) -> bool:
    if content.suffix in _HTML_SUFFIXES:
        return content.opening.lstrip().startswith("<") or TAG.search(content.opening) is not None
    return _HTML.match(content.opening) is not None


def recognises(content: Content) -> bool:
    if content.suffix in _TABLE_SUFFIXES:  # a server's error page, saved in place of a corpus, must not pass for one
        return False
    return is_pdf(content) or _is_docx(content) or _is_notebook(content) or _is_html(content)


def _is_notebook(content: Content) -> bool:
    return bool(_NOTEBOOK.match(content.opening)) or (
        content.suffix == ".ipynb" and content.opening.lstrip()[:1] == "{"
    )


def read(content: Content) -> Iterator[Record]:
    """Reads a file, or skips it by name. It is not set aside as malformed, so one locked PDF fails no folder."""
    try:
        fields, found = _converted(content)
    except Unconverted as error:
        return skipped_by_name("files that can't be converted", content.name, str(error))
    if is_pdf(content) and not found.text:
        return skipped_by_name("scanned PDFs", content.name, "it is a scanned PDF, with no text. Run OCR on it first")
    whole = Document("", found.title, "", url=found.url, description=found.description, page=found.page)
    return documents_of(io.StringIO(found.text), content, with_fields(whole, fields))


def _converted(content: Content) -> tuple[dict[str, str], converters.Converted]:
    """Returns the fields of a file's front matter, and what a converter makes of the rest."""
    if is_pdf(content) or _is_docx(content):
        data = content.stream.read(limits.CONVERTED_BYTES + 1)
        return {}, converted(converters.pdf_text if is_pdf(content) else converters.docx_text, data)
    if BAD_BYTE in (markup := content.text().read(limits.CONVERTED_BYTES + 1)):
        raise Unconverted(NOT_IN_ENCODING)
    fields, markup = front_matter_of(markup, content.config)
    return fields, converted(converters.notebook_text if _is_notebook(content) else converters.html_text, markup)
