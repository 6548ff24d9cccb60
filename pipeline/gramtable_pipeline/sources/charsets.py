"""Which encoding some text is in.

It goes by fixed rules, because a statistical detector's wrong guess would garble a corpus with no error.
"""

import codecs
import re

from gramtable_schemas.errors import Error

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_HEADER_BYTES = 512
BAD_BYTE = "\udcff"  # no valid text holds a surrogate, so the record that has one can be set aside
_OR_WESTERN, OR_MARK = "gramtable-or-cp1252", "gramtable-or-mark"

NOT_IN_ENCODING = "it has bytes that are not in the file's encoding, which ingest.encoding can name"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", OR_MARK), error.end


codecs.register_error(_OR_WESTERN, _as_western)
codecs.register_error(OR_MARK, lambda error: (BAD_BYTE, getattr(error, "end", 0)))


def charset_of(head: bytes, name: str, chosen: str = "") -> tuple[str, str] | None:
    """Returns the codec and error handler for a file that begins with `head`, or None if it is not text."""
    if marked := next((codec for mark, codec in _MARKS if head.startswith(mark)), None):
        return marked, OR_MARK
    if wide := _unmarked_utf16(head):
        return wide, OR_MARK
    codec = codecs.lookup(chosen).name if chosen else ""
    if codec.startswith(("utf-16", "utf-32")):
        return codec if codec.endswith("e") else f"{codec}-le", OR_MARK
    # Binary formats that hold mostly text still begin with a binary header.
    if head.startswith(b"%PDF-") or _is_binary(head[:_HEADER_BYTES]) or _is_binary(head):
        return None
    if chosen:
        return chosen, OR_MARK
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
    if text.isascii():
        return "utf-8", _OR_WESTERN  # undecided so far
    invalid = len(re.findall("[\udc80-\udcff]", text))
    if invalid <= len(re.findall("[\x80-\ud7ff\ue000-\U0010ffff]", text)):
        return "utf-8", OR_MARK
    # Western text has its accents among ASCII letters; other scripts have whole words of high bytes.
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", head))) > invalid // 2:
        raise Error(
            f"{name} is not in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or name its encoding, "
            "as in --set ingest.encoding=cp1251."
        )
    return "cp1252", OR_MARK


def _is_binary(data: bytes) -> bool:
    return len(_CONTROL.findall(data)) > max(1, len(data) // 50)


def _unmarked_utf16(head: bytes) -> str | None:
    """Detects UTF-16 that has no byte order mark. ASCII characters, spaces at least, put zeros in every other byte."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) <= len(head) // 20 or min(even, odd) > max(even, odd) // 10:
        return None
    codec = "utf-16-be" if even > odd else "utf-16-le"
    return None if _CONTROL.search(head.decode(codec, "ignore").encode()) else codec


def decode(data: bytes, name: str, chosen: str = "") -> str | None:
    """Decodes a whole small file, with its line ends made newlines."""
    charset = charset_of(data, name, chosen)
    return charset and re.sub("\r\n?", "\n", data.decode(*charset))
