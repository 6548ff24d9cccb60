"""Finds where a text's sentences start, in UTF-8."""

import re
from collections.abc import Iterator

_SHORTENED = "Mr Mrs Ms Dr Prof St Mt Jr Sr Gen Col Lt Rev Fig Eq No Inc Co vs al ca cf pp approx e.g i.e"
_CLOSERS = "(?>[\"')\\]]|”|’|」)*+"  # noqa: RUF001
_BREAK = re.compile(
    (
        "[.!?](?<!\\b[A-Z]\\.)"
        + "".join(f"(?<!\\b{re.escape(word)}\\.)" for word in _SHORTENED.split())
        + f"{_CLOSERS}\\s+(?![a-z\\s])|(?:。|！|？){_CLOSERS}\\s*|\\n\\s*"  # noqa: RUF001
    ).encode()
)
_LINE_END, _LINE_START = rb"[\w,;)`\x80-\xff]", rb"[\w(\[\"'`\x80-\xff]|(?:#|//) [a-z]"  # of prose, or of a comment
_RUNS_ON = re.compile(
    rb"(?:(?<=%b)|(?<=%b[ \r]))\n(?: *(?:%b)|\f\n?[a-z])" % (_LINE_END, _LINE_END, _LINE_START)  # over a page's end too
)
_WRAPPED_BYTES = 50  # a shorter line was ended on purpose


def sentence_starts(text: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """Yields the first byte of each sentence but the first, and the number of line breaks before it.

    A line counts as a sentence, as in code and lists, unless it is prose that was wrapped.
    """
    line = 0
    for found in _BREAK.finditer(text):
        start, stop = found.span()
        line_breaks, is_wrapped = found[0].count(b"\n"), False
        if found[0].startswith(b"\n") and start - line >= _WRAPPED_BYTES:
            is_wrapped = _RUNS_ON.match(text, start) is not None
        if line_breaks:
            line = stop
        if not is_wrapped and stop < len(text):
            yield stop, line_breaks
