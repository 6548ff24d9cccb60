"""Finds a question that is followed by a label such as "A:", and the reply so far."""

import re
from typing import NamedTuple

_QUESTION_MARK = "(?:\\?|？)"  # noqa: RUF001
_NO_SPEAKER = "(?!(?i:assistant|response|model|bot|ai|gpt)\\b)"  # the model's turn in a chat is its own
_LABEL = f"[#* ]{{0,8}}+{_NO_SPEAKER}[^\\s:?]{{1,20}}(?: [^\\s:?]{{1,20}})?(?::|：)\\**"  # noqa: RUF001
_LAST_QUESTION = re.compile(f"(?s:.*){_QUESTION_MARK}".encode())
# The label may follow a closing quotation mark, or an instruction on the question's line.
_LEADING_LABEL = re.compile(f"(?>[\"'*)]|”)*+(?:\\s*+{_LABEL}|[^\n]+\n+[#* ]{{0,8}}(?:A|Answer):\\**)".encode())
_QUESTION_LABEL = re.compile("[#* ]{0,8}(?:Q|Question|Query|问|问题|質問) ?\\d*(?::|：)".encode())  # noqa: RUF001
_UNMARKED_QUESTION = re.compile(f"(?:^|\n)Q\\w*:([^\n]+)\n+{_LABEL}([^\n]*)\\Z".encode())
_PREAMBLE = re.compile(rb"(?s:.*)(?:[a-z]{3}\.|[:!?]) +(?=[A-Z])")
_QUESTION_BYTES = 300


class Prompt(NamedTuple):
    question: bytes
    reply: bytes


def prompt_in(text: bytes) -> Prompt | None:
    if unmarked := b"Q" in text and _UNMARKED_QUESTION.search(text):
        return Prompt(unmarked[1][-_QUESTION_BYTES:], unmarked[2])
    if (asked := _LAST_QUESTION.match(text)) and (label := _LEADING_LABEL.match(text, asked.end())):
        return Prompt(_last_line(asked[0]), text[label.end() :])
    return None


def without_preamble(question: bytes) -> bytes | None:
    """Returns the last sentence of a question's line, if something such as "Be brief." stands before it."""
    return question[found.end() :] if (found := _PREAMBLE.match(question)) else None


def _last_line(text: bytes) -> bytes:
    line = text.rpartition(b"\n")[2][-_QUESTION_BYTES:]
    return line[label.end() :] if (label := _QUESTION_LABEL.match(line)) else line
