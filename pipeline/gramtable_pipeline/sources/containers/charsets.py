"""Which encoding some text is in."""

import codecs

from gramtable_pipeline.sources.notices import note

_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
_CONTROL = bytes([*range(0x09), *range(0x0E, 0x1B), *range(0x1C, 0x20)])
_WESTERN = "Windows-1252"
BAD_BYTE = "\udcff"  # no valid text holds a surrogate, so the record that has one can be set aside
OR_MARK = "gramtable-or-mark"
NOT_IN_ENCODING = "it has bytes that are not in the file's encoding, which ingest.encoding can name"

codecs.register_error(OR_MARK, lambda error: (BAD_BYTE, getattr(error, "end", 0)))


def charset_of(head: bytes, name: str, chosen: str = "") -> str | None:
    """Returns the codec of a file that begins with `head`, or None if it is not text."""
    if marked := next((codec for codec, marks in _MARKS.items() if head.startswith(marks)), None):
        return marked
    if is_wide(chosen := chosen and codecs.lookup(chosen).name):
        return chosen if chosen.endswith("e") else f"{chosen}-le"
    if is_plain := not _is_binary(head):
        text = codecs.getincrementaldecoder("utf-8")(OR_MARK).decode(head + b"\n" * (len(head) < 1 << 16))
        # One stray byte doesn't make UTF-8 another encoding.
        if chosen or 2 * text.count(BAD_BYTE) <= len(text) - len(text.encode("ascii", "ignore")):
            return chosen or "utf-8"
    import chardet

    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    guesses = chardet.detect_all(head, ignore_threshold=True, encoding_era=eras, prefer_superset=True)
    codec, odds = guesses[0]["encoding"], {guess["encoding"]: guess["confidence"] for guess in reversed(guesses)}
    if not codec or (not is_plain and _is_binary(head.decode(codec, "replace").encode())):
        return None
    if head.decode(codec, OR_MARK) == head.decode(_WESTERN, OR_MARK):
        codec = _WESTERN
    elif 2 * odds.get(_WESTERN, 0) > odds[codec]:
        note("files of unclear encoding", f"{name} may be {codec} or {_WESTERN}. Say which with ingest.encoding.")
        return "utf-8"  # which sets aside the records in doubt
    note(
        f"files read as {codec}",
        f"{name} is not UTF-8, and was read as {codec}. If that is wrong, set ingest.encoding.",
    )
    return codec


def declared_codec(label: str) -> str:
    """Returns the codec that a header's charset names. It is empty for "none", "base64" and other careless labels."""
    try:
        codec = codecs.lookup(label.replace("windows-", "cp")).name
        b"a".decode(codec, OR_MARK)  # not every codec is for text
    except (LookupError, ValueError):
        return ""
    return codec


def is_wide(codec: str) -> bool:
    return codec.startswith(("utf-16", "utf-32"))


def _is_binary(data: bytes) -> bool:
    """Judges by control characters, in a header too."""
    return any(len(part) - len(part.translate(None, _CONTROL)) > max(1, len(part) // 50) for part in (data[:512], data))
