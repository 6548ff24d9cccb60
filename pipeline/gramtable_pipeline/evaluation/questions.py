"""Questions with their answers: reading them, and scoring a reply as SQuAD does."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gramtable_schemas.errors import Error
from gramtable_schemas.words import UNSPACED

_FORM = 'Give JSON Lines of {"question": "…", "answer": "…"}, or a JSON file in SQuAD\'s layout.'
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation + "“”‘’。，、！？：；「」（）")  # noqa: RUF001
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")


class Question(NamedTuple):
    text: str
    answers: list[str]


def read_questions(path: Path) -> list[Question]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        questions = [question for value in _values(text) for question in questions_in(value)]
    except OSError as error:
        raise Error(f"Can't read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise Error(f"Can't read the questions in {path}: {error}. {_FORM}") from error
    if not questions:
        raise Error(f"{path} holds no question. {_FORM}")
    return questions


def _values(text: str) -> Iterator[Any]:
    decoder, gap, place = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := gap.search(text, place):
        value, place = decoder.raw_decode(text, start.start())
        yield value


def questions_in(value: Any) -> Iterator[Question]:
    """Finds every object that has a `question`, at any depth."""
    if isinstance(value, dict) and isinstance(question := value.get("question"), str):
        if answers := list(_answers_in([value.get("answers"), value.get("answer")])):
            yield Question(" ".join(question.split()), answers)
        elif value.get("answers") is None:  # with an empty list, it is meant to have none
            raise ValueError(f"{question!r} has no answer")
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from questions_in(inner)


def _answers_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in [value.get("text")] if isinstance(value, dict) else value:
            yield from _answers_in(inner)
    elif value is not None and str(value).strip():
        yield str(value)


def _words(text: str) -> list[str]:
    words = _WORD.findall(text.lower().translate(_NO_PUNCTUATION))
    return [word for word in words if word not in ("a", "an", "the")] or words


def f1(reply: str, answers: list[str]) -> float:
    def against(answer: list[str]) -> float:
        shared = (Counter(words) & Counter(answer)).total()
        return 2 * shared / (len(words) + len(answer)) if shared else 0.0

    words = _words(reply)
    return max(against(_words(answer)) for answer in answers)


def holds_answer(reply: str, answers: list[str]) -> bool:
    return any(f" {' '.join(_words(answer))} " in f" {' '.join(_words(reply))} " for answer in answers)
