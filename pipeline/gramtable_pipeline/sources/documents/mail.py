"""Mail: a single message, or an mbox. A message is one document, which ends with the text of its attachments.

xberg reads no mbox, and would write hidden attachments and the Bcc line into the text, so `email` takes messages apart.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from email.headerregistry import HeaderRegistry
from functools import partial
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import charset_of, declared_codec
from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.document import Document, Record, Skipped
from gramtable_pipeline.sources.documents.confined import UNCONVERTED, Unconverted, converted
from gramtable_pipeline.sources.documents.converters import html_text
from gramtable_pipeline.sources.documents.plain_text import documents_of
from gramtable_pipeline.sources.finding.ignoring import is_excluded
from gramtable_pipeline.sources.notices import skipped_by_name
from gramtable_schemas.errors import Error

_SEPARATOR = re.compile(rb"From \S*(?: at \S+)? +\w{3} \w{3} +\d+ \d+:\d\d.*\n")
_HEADERS = re.compile(rb"(?:\xef\xbb\xbf)?(?>[\w-]+:.*\n(?>[ \t].*\n)*+)++")
_TELLING = re.compile(
    rb"^(?:from|subject|mime-version|message-id|received|content-transfer-encoding):", re.I | re.MULTILINE
)
_QUOTED_FROM = re.compile(rb">+From ")
_SHOWN = ("From", "To", "Date")
_AS_WRITTEN = policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))  # parsing addresses can fail


class _Body(NamedTuple):
    data: bytes
    charset: str
    is_html: bool


def recognises(content: Content) -> bool:
    if headers := _HEADERS.match(content.head):
        return content.suffix == ".eml" or len(set(_TELLING.findall(headers[0]))) > 2
    return bool((separator := _SEPARATOR.match(content.head)) and _HEADERS.match(content.head, separator.end()))


def read(content: Content, read_member: Callable[[Content], Iterator[Record]]) -> Iterator[Record]:
    is_box = bool(_SEPARATOR.match(content.head))
    messages = _messages(content.stream) if is_box else [content.stream.read(limits.CONVERTED_BYTES + 1)]
    for number, message in enumerate(messages, 1):
        try:
            subject, headers, bodies, attachments = converted(_taken_apart, message)
            texts = list(filter(None, [headers, *(_text_of(body, content) for body in bodies)]))
        except Unconverted as error:
            yield from skipped_by_name(UNCONVERTED, content.name + f", message {number}" * is_box, str(error))
            continue
        for name, data in attachments:
            if name.startswith(".") or is_excluded(name, content.config):
                continue
            try:
                records = list(read_member(content.member(name, io.BytesIO(data))))
            except Error as error:
                records = list(skipped_by_name(UNCONVERTED, f"{content.name}/{name}", str(error).rstrip(".")))
            found = [record for record in records if isinstance(record, Document)]
            pieces = (("" if each.piece else "\n\n") + each.text.replace("\f", "") for each in found)
            texts += [f"# {' '.join(name.split())}{''.join(pieces)}"] if found else []
            yield from (record for record in records if isinstance(record, Skipped))
            if not found and not all(isinstance(record, Skipped) for record in records):
                yield from skipped_by_name(UNCONVERTED, f"{content.name}/{name}", "its records can't be read")
        text = "\n\n".join(texts)
        if is_box:
            yield Document(PurePath(content.name).name, subject, text, file=content.name, position=f"#{number}")
        else:
            yield from documents_of(
                io.StringIO(text), content, Document("", subject or PurePath(content.name).name, "")
            )


def _messages(box: IO[bytes]) -> Iterator[bytes]:
    """Yields an mbox's messages. Python's `mailbox` needs a file on disk, and holds a message of any size."""
    message = bytearray()
    for line in iter(partial(box.readline, limits.RECORD_CHARACTERS), b""):
        if _SEPARATOR.fullmatch(line):
            yield from [bytes(message)] * bool(message)
            message.clear()
        elif len(message) <= limits.CONVERTED_BYTES:
            message += line[1:] if _QUOTED_FROM.match(line) else line
    yield bytes(message)


def _text_of(body: _Body, content: Content) -> str:
    declared = declared_codec(body.charset) or content.config.encoding
    codec = charset_of(body.data, content.name, "" if declared == "ascii" else declared)
    text = body.data.decode(codec or "utf-8", "replace")
    return converted(html_text, text).text if body.is_html else text.replace("\r\n", "\n").strip()


def _taken_apart(data: bytes) -> tuple[str, str, list[_Body], list[tuple[str, bytes]]]:
    """Returns a message's subject, the headers that are shown, its bodies, and its attachments with their names."""
    message = message_from_bytes(data.removeprefix(codecs.BOM_UTF8), policy=_AS_WRITTEN)
    bodies, attachments = [], []
    waiting: list[Any] = [message]
    while waiting:
        kind = (part := waiting.pop()).get_content_type()
        if kind == "multipart/alternative" and part.is_multipart():
            first, *others = part.get_payload()
            is_filled = others and (first.get_payload(decode=True) or b"").strip()
            inner = (own for other in others for own in other.walk() if own.get_filename())
            waiting += [*inner, first] if is_filled else [first, *others][-1:]
        elif part.is_multipart():  # a forwarded message too
            waiting += reversed(part.get_payload())
        elif kind in ("text/plain", "text/html") and not part.get_filename():
            bodies.append(_Body(part.get_payload(decode=True), part.get_content_charset(""), kind == "text/html"))
        elif not kind.startswith(("image/", "audio/", "video/")):
            attachments.append((PurePath(part.get_filename("attachment")).name, part.get_payload(decode=True)))
    headers = "\n".join(f"{name}: {message[name]}" for name in _SHOWN if message[name])
    return " ".join(str(message["Subject"] or "").split()), headers, bodies, attachments
