"""Web archives: the pages of a WARC file, and the texts of a WET file."""

import re
from collections.abc import Iterator
from typing import Any

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import BAD_BYTE, OR_MARK, charset_of, declared_codec
from gramtable_pipeline.sources.containers.content import Content, explaining_damage
from gramtable_pipeline.sources.document import GAP, Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.documents.confined import Unconverted, converted
from gramtable_pipeline.sources.documents.converters import html_text, http_response, pdf_text

_MAGIC = re.compile(rb"WARC/[01]\.\d+\r?\n[\w-]+:")
_HTML_TYPES, _PDF_TYPE = ("text/html", "application/xhtml+xml"), "application/pdf"
_CODECS = dict.fromkeys(("iso-8859-1", "latin1", "us-ascii"), "cp1252") | {"gb2312": "gb18030"}  # as browsers do
_NOT_TEXT = "downloads that are not text"


def recognises(content: Content) -> bool:
    return _MAGIC.match(content.head) is not None


def read(content: Content) -> Iterator[Record]:
    from fastwarc.warc import ArchiveIterator

    with explaining_damage(content.name, "WARC", (OSError,)):
        for number, entry in enumerate(ArchiveIterator(content.stream, parse_http=False, stream_detect=False), 1):
            if not entry.headers.get("Content-Length"):
                raise OSError("a header does not end")
            yield _record(entry, f"record {number}", content)


def _record(entry: Any, position: str, content: Content) -> Record:
    address, block = entry.headers.get("WARC-Target-URI", "").strip("<>"), entry.reader.read(limits.RECORD_CHARACTERS)
    if len(block) < min(entry.content_length, limits.RECORD_CHARACTERS):
        raise OSError("its last record does not end")
    if entry.headers.get("WARC-Type") not in ("response", "resource", "conversion") or address.startswith("metadata:"):
        return Skipped("requests and notes of a crawl")
    status, media_type, declared, body = 200, entry.headers.get("Content-Type", "text/plain"), "", block
    try:
        if entry.is_http:
            status, media_type, declared, body = converted(http_response, block)
        if status != 200:
            return Skipped("redirects and error pages")
        if not (media_type := media_type.lower()).startswith((*_HTML_TYPES, _PDF_TYPE, "text/plain")):
            return Skipped(_NOT_TEXT)
        if max(len(body), entry.content_length) > limits.RECORD_CHARACTERS:
            return Malformed(position, limits.TOO_LONG)
        if media_type.startswith(_PDF_TYPE):
            return converted(pdf_text, body)[0]._replace(id=address, url=address)
        declared = declared_codec(_CODECS.get(declared, declared)) or content.config.encoding
        if not (codec := charset_of(body, content.name, declared)):
            return Skipped(_NOT_TEXT)
        text = body.decode(codec, OR_MARK).replace(BAD_BYTE, GAP)  # crawlers cut long pages at any byte
        page = converted(html_text, text) if media_type.startswith(_HTML_TYPES) else Document("", "", text)
        return page._replace(id=address, url=address)
    except Unconverted as error:
        return Malformed(position, str(error))
