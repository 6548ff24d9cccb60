"""Finds which passage supports each sentence of a reply, and which of its names and numbers nothing does."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gramtable.retrieval.passages import Passage
from gramtable_schemas.markup import unescaped
from gramtable_schemas.sentences import sentence_starts
from gramtable_schemas.words import Analyzer, words_in

_LEAST_SHARE = 0.75  # of a sentence's words, and of those that the question lacks
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_LIST_MARK = re.compile(r"\s*(?:[-*•]\s+|\d{1,2}[.)](?:\s+|\Z))?")
_ROW = re.compile(r"\||[-+*] ")
_ROWS, _HEADER = re.compile(rf"^((?:{_ROW.pattern}).*)", re.MULTILINE), re.compile(r"^\|.*\n\|[-|: ]+$", re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_THOUSANDS = re.compile(r",(?=\d{3}\b)")
_DENIAL = re.compile(r"\b(?:not|no|never|cannot|neither|nor)\b|n['’]t\b", re.IGNORECASE)  # noqa: RUF001
_YES_OR_NO = re.compile(r"(?:yes|no)\b", re.IGNORECASE)
_WORD = re.compile(r"\w+(?:[-.,]\d\w*)*")
_FRAMING = "s t yes no not according based text passage above answer states says mentioned provided"


@dataclass(frozen=True)
class Citation:
    """`reply[start:end]` is a sentence that the passage supports."""

    start: int
    end: int
    passage: Passage


@dataclass(frozen=True)
class Cited:
    citations: list[Citation]
    unsupported: list[str]


class Citer:
    """Compares words, so it can't tell that a sentence has put a passage's words in a wrong relation."""

    def __init__(self, analyzer: Analyzer, passages: Sequence[Passage], question: str, messages: Sequence[str]) -> None:
        self._analyzer, self._idle = analyzer, analyzer.stop_keys | set(analyzer.keys(_FRAMING))
        texts = ["\n".join([passage.title, *passage.section, passage.text]) for passage in passages]
        self._passages = [(passage, self._keys(text)) for passage, text in zip(passages, texts, strict=True)]
        self._question = self._own_keys(question)
        self._asked, self._known = self._keys(question), self._keys("\n".join([*texts, *messages]))

    def _keys(self, text: str) -> set[int]:
        return {*self._analyzer.keys(text), *self._own_keys(text)}

    def _own_keys(self, text: str) -> set[int]:
        """Takes numbers and runs of letters apart, because a passage may join them otherwise."""
        text = unescaped(text)
        numbers = (_THOUSANDS.sub("", number) for number in _NUMBER.findall(text))
        return set(map(self._analyzer.key, [*numbers, *words_in(_NUMBER.sub(" ", text))])) - self._idle

    def cite(self, reply: str) -> Cited:
        citations, unsupported = [], list[str]()
        for start, end in _sentences(reply):
            names = list(self._names_and_numbers(sentence := reply[start:end]))
            unsupported += (name for name in names if not self._own_keys(name) <= self._known)
            if passage := self._supporter(sentence, self._own_keys(" ".join(names))):
                citations.append(Citation(start, end, passage))
        return Cited(citations, list(dict.fromkeys(unsupported)))

    def _supporter(self, sentence: str, names: set[int]) -> Passage | None:
        """Finds the first passage with most of a sentence's words, its new names and its numbers."""
        words, numbers = self._own_keys(sentence), self._own_keys(" ".join(_NUMBER.findall(sentence)))
        is_verdict = bool(_YES_OR_NO.match(sentence) or _DENIAL.search(sentence))  # others must add to the question
        new = words - self._asked or (words if is_verdict else set())
        if not new or sentence.endswith(("?", ":")):
            return None
        figure = bool(numbers & new)  # counts as two words, so that "4096 bytes in size" needs no "size"
        shares = [
            (min(len(words & held) / len(words), (len(new & held) + figure) / (len(new) + figure)), passage)
            for passage, held in self._passages
            if numbers | (names & new) <= held
        ]
        share, best = max(shares, key=lambda pair: pair[0], default=(0, None))
        if not best or share < _LEAST_SHARE:
            return None
        is_bare = words <= names or len(words) == 1
        supports = self._answers(words, best) if is_bare else self._agrees(sentence, words, numbers - self._asked, best)
        return best if supports else None

    def _agrees(self, sentence: str, words: set[int], numbers: set[int], passage: Passage) -> bool:
        """Compares a sentence with the passage's nearest: both must deny something, or neither.

        If that is a row or an item of a list, it must hold the new `numbers` itself, or they are its neighbour's.
        """
        held = {text: words & self._own_keys(text) for text in _statements(passage.text)}
        holders = Counter(key for keys in held.values() for key in keys)
        merits = {text: (sum(1 / holders[key] for key in keys - numbers), len(keys)) for text, keys in held.items()}
        nearest = max(merits, key=merits.__getitem__, default="")
        if _ROW.match(nearest) and not numbers <= held[nearest]:
            return False
        return bool(_DENIAL.search(sentence)) == bool(_DENIAL.search(nearest))

    def _answers(self, words: set[int], passage: Passage) -> bool:
        """Tells whether a bare name or number stands in a sentence that, with the headings, is about the question."""
        headings = self._own_keys(" ".join([passage.title, *passage.section, *_HEADER.findall(passage.text)]))
        holders = (keys for keys in map(self._own_keys, _statements(passage.text)) if not words.isdisjoint(keys))
        return any(len(self._question & (keys | headings)) >= len(self._question) / 2 for keys in holders)

    def _names_and_numbers(self, sentence: str) -> Iterator[str]:
        """Yields words with digits, and runs of capitalised words. A sentence's first is no name by itself."""
        runs: list[list[re.Match[str]]] = []
        for word in (words := list(_WORD.finditer(sentence))):
            if _NUMBER.search(word[0]):
                yield word[0]
            elif word[0][0].isupper() and self._own_keys(word[0]):
                if runs and sentence[runs[-1][-1].end() : word.start()] in (" ", "-"):
                    runs[-1].append(word)
                else:
                    runs.append([word])
        for run in runs:
            if len(run) > 1 or run[0] is not words[0] or len(words) == 1:
                yield sentence[run[0].start() : run[-1].end()]


def _statements(text: str) -> Iterator[str]:
    """Yields a passage's rows, items and other sentences, without a table's header."""
    for part in _ROWS.split(_HEADER.sub("", text)):
        yield from [part] if _ROW.match(part) else (part[start:end] for start, end in _sentences(part))


def _sentences(reply: str) -> Iterator[tuple[int, int]]:
    """Yields where each sentence starts and ends, in characters, without a list's marks and a model's thoughts."""
    start = thoughts.end() if (thoughts := _THOUGHTS.match(reply)) else 0
    data = reply[start:].encode(errors="surrogatepass")
    for first, stop in pairwise([0, *(byte for byte, _ in sentence_starts(data)), len(data)]):
        sentence = data[first:stop].decode(errors="surrogatepass")
        mark = _LIST_MARK.match(sentence) if stop < len(data) or first else re.match(r"\s*", sentence)
        if mark and mark.end() < len(sentence.rstrip()):
            yield start + mark.end(), start + len(sentence.rstrip())
        start += len(sentence)
