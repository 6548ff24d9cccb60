"""The title and the text of HTML, PDF, Word documents and notebooks, by libraries. These run through `confined`."""

import io
import json
import re
import zipfile
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.confined import allow_time_for
from gramtable_pipeline.sources.html_blocks import as_markdown, fenced, mark_blocks

_PACKED = re.compile(rb"\ncontent-encoding: *(?:gzip|x-gzip|deflate|br|zstd)", re.IGNORECASE)
_NOTE_LINKS = 'a[href^="#footnote-"], a[href^="#endnote-"]'  # as mammoth writes them
_NOT_CONTENT = [
    *(
        "nav",
        "footer:not(article footer, blockquote footer)",
        "[role=navigation]",
        "[role=contentinfo]",
        "[role=search]",
        "[hidden]",
    ),
    *('[style*="display:none"]', '[style*="display: none"]', "a.headerlink", _NOTE_LINKS),
]
# XHTML allows these, and a parser of HTML would take the rest of the page for their content.
_SELF_CLOSED = re.compile(r"<(script|title|style|textarea|iframe)\b[^<>]*/>")
_EMBEDDED_FILE = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")
_TITLE_STYLE = "p[style-name='Title'] => h1.title:fresh\np.Title => h1.title:fresh"


class Converted(NamedTuple):
    text: str
    title: str = ""
    url: str = ""
    description: str = ""
    page: int | None = None  # on which the text starts


def html_text(markup: str) -> Converted:
    tree = _parsed(markup)
    url, description = (
        node.getattr(attribute, "") if (node := tree.document.query_selector(selector)) else ""
        for selector, attribute in (("link[rel=canonical i]", "href"), ("meta[name=description i]", "content"))
    )
    return Converted(_markdown(tree), _line(tree.title or ""), url, _line(description))


def plain_html_text(markup: str) -> str:
    return _bounded(_visible(_parsed(markup)))


def _parsed(markup: str) -> Any:
    from resiliparse.parse.html import HTMLTree

    return HTMLTree.parse(_SELF_CLOSED.sub(r"<\1></\1>", markup))


def _visible(tree: Any) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    return extract_plain_text(tree, list_bullets=False, alt_texts=False, skip_elements=_NOT_CONTENT)


def _markdown(tree: Any) -> str:
    mark_blocks(tree)
    return _bounded(as_markdown(_visible(tree)))


def pdf_text(data: bytes) -> Converted:
    import pypdfium2

    with pypdfium2.PdfDocument(data) as pdf:
        pages = [page.get_textpage().get_text_range().replace("\f", "\n").strip() for page in pdf]
        # PDFium marks with U+FFFE where it joined a word that was hyphenated at the end of a line.
        text = "\n\f\n".join(pages).replace("\r\n", "\n").replace("\ufffe", "")
        first = 1 + text.count("\f", 0, len(text) - len(text.lstrip()))
        return Converted(_bounded(text), _line(pdf.get_metadata_value("Title")), page=first)


def docx_text(data: bytes) -> Converted:
    import mammoth

    title = ""
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        xml = sum(part.file_size for part in package.infolist() if part.filename.endswith((".xml", ".rels")))
        if xml > limits.DOCX_XML_BYTES:
            raise ValueError(f"it holds more than the limit of {limits.DOCX_XML_BYTES >> 20} MiB of XML")
        with suppress(KeyError, ElementTree.ParseError):
            title = ElementTree.fromstring(package.read("docProps/core.xml")).findtext("{*}title", "")
    allow_time_for(xml // 4)
    # Its raw text would lack the footnotes, and join the words around a line break.
    tree = _parsed(mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda _: [], style_map=_TITLE_STYLE).value)
    if styled := tree.document.query_selector("h1.title"):  # the properties' title is often a template's
        title = plain_html_text(styled.html) or title
    return Converted(_markdown(tree), _line(title))


def notebook_text(markup: str) -> Converted:
    notebook = json.loads(markup)
    cells = [cell for sheet in notebook.get("worksheets") or [notebook] for cell in sheet.get("cells", ())]
    line_end = "\n" if notebook.get("nbformat") == 2 else ""  # later versions keep it in the lines
    texts = []
    for cell in cells:
        source = cell.get("source") or cell.get("input") or ""
        if text := (source if isinstance(source, str) else line_end.join(source)).rstrip():
            texts.append(fenced(text) if cell.get("cell_type") == "code" or "input" in cell else text)
    return Converted(_bounded(_EMBEDDED_FILE.sub("", "\n\n".join(texts))))


def http_response(block: bytes) -> tuple[int, str, str, bytes]:
    """Returns a response's status, its media type, its encoding if it declares one, and its body, decompressed."""
    from fastwarc.warc import WarcRecord
    from resiliparse.parse.encoding import map_encoding_to_html5

    response = WarcRecord()
    response.set_bytes_content(block)
    response.is_http = True
    is_packed = _PACKED.search(block.partition(b"\r\n\r\n")[0])  # servers also put "none" or a charset there
    response.parse_http(auto_decode="all" if is_packed else "transfer", quirks_mode=True)
    codec = map_encoding_to_html5(response.http_charset or "", fallback_utf8=False)
    body = response.reader.read(limits.RECORD_CHARACTERS + 1)
    return response.http_headers.status_code or 0, response.http_content_type or "", codec or "", body


def _bounded(text: str) -> str:
    if len(text) > limits.RECORD_CHARACTERS:
        raise ValueError(limits.TOO_LONG)
    return text.strip()


def _line(text: str) -> str:
    return " ".join(text.split())
