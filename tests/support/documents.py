"""The smallest documents, crawls and archives that hold some text."""

import io
import tarfile
import zipfile
import zlib

_WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
_MATHS = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
_DUBLIN_CORE = 'xmlns:dc="http://purl.org/dc/elements/1.1/"'


def pdf(*pages):
    """Gives each page its text. Bytes are taken for the page's own commands."""
    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = b" ".join(b"%d 0 R" % (3 + 2 * number) for number in range(len(pages)))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, len(pages))]
    for page in pages:
        if isinstance(page, str):
            page = b"BT /F 12 Tf 14 TL 72 720 Td %s ET" % b" ".join(
                b"(%s) '" % line for line in page.encode().split(b"\n")
            )
        stream = zlib.compress(page, 1)
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents %d 0 R%s>>" % (len(objects) + 2, font)
        )
        objects.append(b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(stream), stream))
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def docx(body, footnotes="", title=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("[Content_Types].xml", "<Types/>")
        package.writestr("word/document.xml", f"<w:document {_WORD} {_MATHS}><w:body>{body}</w:body></w:document>")
        package.writestr("word/footnotes.xml", f"<w:footnotes {_WORD}>{footnotes}</w:footnotes>")
        if title:
            package.writestr("docProps/core.xml", f"<core {_DUBLIN_CORE}><dc:title>{title}</dc:title></core>")
    return buffer.getvalue()


def warc_record(kind, block, media_type="text/plain", address="https://coast.example/"):
    headers = f"WARC-Type: {kind}\r\nWARC-Target-URI: {address}\r\nContent-Type: {media_type}\r\n"
    return f"WARC/1.0\r\n{headers}Content-Length: {len(block)}\r\n\r\n".encode() + block + b"\r\n\r\n"


def warc_response(body, media_type="text/html", headers="", status="200 OK"):
    opening = f"HTTP/1.1 {status}\r\nContent-Type: {media_type}\r\n{headers}\r\n".encode()
    return warc_record("response", opening + body, "application/http; msgtype=response")


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, layout=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=layout) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def saved(document):
    """Returns the bytes of a document of openpyxl, python-docx or python-pptx."""
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def opendocument(body, styles=""):
    names = ("office", "text", "style", "table")
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)
    inner = f"<office:automatic-styles>{styles}</office:automatic-styles><office:body><office:text>{body}"
    content = f"<office:document-content {spaces}>{inner}</office:text></office:body></office:document-content>"
    return zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def epub(title, body):
    root = '<rootfile full-path="a.opf" media-type="application/oebps-package+xml"/>'
    item = '<manifest><item id="a" href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
    about = f"<metadata {_DUBLIN_CORE}><dc:title>{title}</dc:title></metadata>"
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": f"<container><rootfiles>{root}</rootfiles></container>",
            "a.opf": f'<package>{about}{item}<spine><itemref idref="a"/></spine></package>',
            "a.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>',
        }
    )
