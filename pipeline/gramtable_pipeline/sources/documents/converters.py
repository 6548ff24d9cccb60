"""Office files, PDFs, e-books and web pages as Markdown, by xberg. These functions run through `confined`."""

import asyncio
import io
import json
import re
import zipfile
from functools import cache
from typing import Any

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.sources.documents import mending, pages
from gramtable_pipeline.sources.documents.confined import allow_time_for
from gramtable_pipeline.sources.documents.tidying import EVERY_MARK, tidied, tidied_sheets
from gramtable_pipeline.sources.documents.web_pages import page_of

_PACKED = re.compile(rb"\ncontent-encoding: *(?:gzip|x-gzip|deflate|br|zstd)", re.IGNORECASE)
_STOCK_TITLE = re.compile(r"untitled(?: \w+)?|PowerPoint Presentation|Microsoft Word - .*", re.IGNORECASE)
_EMBEDDED_FILE = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")


def html_text(markup: str) -> Document:
    page = page_of(markup)
    text = _extracted(page.text.encode(), mime_type="text/html").content if page.text else ""
    return _document(tidied(text), _line(page.title))._replace(url=page.url, description=_line(page.description))


def pdf_text(data: bytes) -> tuple[Document, int]:
    """Converts a PDF, and counts its scanned pages, which are pictures with no text."""
    found = _extracted(data, mime_type="application/pdf", by_pages=True)
    typeset, margins = pages.as_typeset(data)
    texts = pages.without_running_lines({own.page_number: tidied(own.content) for own in found.pages or ()}, margins)
    text, first = pages.joined(texts, flows=True)
    scanned = sum(not texts.get(number) for number in found.metadata.format.pdf.scanned_pages or ())
    return _document(pages.with_hyphens(text, typeset), _title(found), first), scanned


def office_text(data: bytes, suffix: str) -> Document:
    """Converts a Word document, a spreadsheet, slides or an e-book, in whichever format its content shows."""
    is_slides, notes, kind = suffix.startswith((".pp", ".odp")), None, {"filename": f"file{suffix}"}
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as package:
            xml = sum(part.file_size for part in package.infolist() if part.filename.endswith(("ml", ".rels")))
            if xml > limits.CONVERTED_BYTES:
                raise ValueError(f"it holds more than the limit of {limits.CONVERTED_BYTES >> 20} MiB of XML")
            allow_time_for(max(len(data), xml // 4))
            if "ppt/presentation.xml" in package.namelist():
                is_slides, notes = True, mending.notes_by_slide(package)
            if "mimetype" in package.namelist():
                kind = {"mime_type": package.read("mimetype").decode().strip()}
            data = mending.marked_package(package) or data
    found = _extracted(mending.marked_rtf(data), is_slides, **kind)
    if found.mime_type.startswith(("text/plain", "application/zip", "application/xml")):
        raise ValueError("it is not the kind of document that its name says")
    if is_slides and found.pages:
        notes = {page.page_number: page.speaker_notes or "" for page in found.pages} if notes is None else notes
        slides = {
            own.page_number: f"{tidied(own.content, EVERY_MARK)}\n\n{notes.get(own.page_number, '')}"
            for own in found.pages
        }
        text, first = pages.joined(slides, flows=False)
        return _document(text, _title(found), first)
    if found.metadata.format and found.metadata.format.format_type == "excel":
        return _document(tidied_sheets(found.content), _title(found))
    text = tidied(mending.with_equations(found.content), () if "wordprocessingml" in found.mime_type else EVERY_MARK)
    title, text = mending.title_in(text)  # that of the properties is often a template's
    return _document(text, title or _title(found))


def _extracted(data: bytes, by_pages: bool = False, **kind: str) -> Any:
    import xberg

    given = xberg.ExtractInput(kind="bytes", bytes=data, **kind)
    has_html = kind.get("mime_type") in ("text/html", "application/epub+zip")  # its options are slow to pass
    return _runner().run(xberg.extract(given, _settings(by_pages, has_html))).results[0]


@cache
def _runner() -> asyncio.Runner:
    return asyncio.Runner()


@cache
def _settings(by_pages: bool, has_html: bool) -> Any:
    """Leaves the limits to `confined`. With no OCR and no cache, xberg fetches nothing and writes nothing."""
    import xberg

    html = xberg.ConversionOptions(
        escape_asterisks=True,
        escape_underscores=True,
        escape_misc=True,
        compact_tables=True,
        sub_symbol="~",
        sup_symbol="^",
        skip_images=True,
        strip_tags=["a", "b", "strong", "i", "em", "mark", "u"],
        extract_metadata=False,
        max_depth=1 << 20,  # or it would drop what lies deeper
        bullets="-",
        # Its own rules would drop an article's header, and a page that is all one form.
        preprocessing=xberg.PreprocessingOptions(remove_navigation=False, remove_forms=False),
    )
    return xberg.ExtractionConfig(
        output_format="markdown",
        disable_ocr=True,
        use_cache=False,
        enable_quality_processing=False,
        max_archive_depth=0,
        html_options=html if has_html else None,
        pages=xberg.PageConfig(extract_pages=True) if by_pages else None,
        content_filter=xberg.ContentFilterConfig(include_footnotes=True, strip_repeating_text=False),
        concurrency=xberg.ConcurrencyConfig(max_threads=1),
        security_limits=xberg.SecurityLimits(
            max_compression_ratio=limits.EXPANSION_RATIO, max_table_cells=1 << 30, max_iterations=1 << 30
        ),
    )


def notebook_text(markup: str) -> Document:
    notebook = json.loads(markup)
    cells = [cell for sheet in notebook.get("worksheets") or [notebook] for cell in sheet.get("cells", ())]
    line_end = "\n" if notebook.get("nbformat") == 2 else ""  # later versions keep it in the lines
    texts = []
    for cell in cells:
        source = cell.get("source") or cell.get("input") or ""
        if text := (source if isinstance(source, str) else line_end.join(source)).strip("\n").rstrip():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
            texts.append(f"{fence}\n{text}\n{fence}" if cell.get("cell_type") == "code" or "input" in cell else text)
    return _document(_EMBEDDED_FILE.sub("", "\n\n".join(texts)))


def http_response(block: bytes) -> tuple[int, str, str, bytes]:
    """Returns a response's status, its media type, its encoding if it declares one, and its body, decompressed."""
    from fastwarc.warc import WarcRecord

    response = WarcRecord()
    response.set_bytes_content(block)
    response.is_http = True
    is_packed = _PACKED.search(block.partition(b"\r\n\r\n")[0])  # servers also put "none" or a charset there
    response.parse_http(auto_decode="all" if is_packed else "transfer", quirks_mode=True)
    body, status = response.reader.read(limits.RECORD_CHARACTERS + 1), response.http_headers.status_code
    return status or 0, response.http_content_type or "", response.http_charset or "", body


def _document(text: str, title: str = "", page: int | None = None) -> Document:
    if len(text) > limits.RECORD_CHARACTERS:
        raise ValueError(limits.TOO_LONG)
    return Document("", title, text.strip(), page=page)


def _title(found: Any) -> str:
    return "" if _STOCK_TITLE.fullmatch(title := _line(found.metadata.title)) else title


def _line(text: str | None) -> str:
    return " ".join((text or "").split())
