"""Tells what a user's turn asks of the corpus. The word lists are English; other languages go by the search alone."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gramtable.answering.messages import Message, text_of
from gramtable_schemas.words import ENGLISH_STOP_WORDS, Analyzer, words_in

_LONGEST_QUERY, _LONGEST_FOLLOW_UP = 600, 200  # characters
_FEW_WORDS, _MATERIAL_WORDS, _EARLIER_TURNS = 4, 15, 2
_LEAD_IN = r"\W*(?:(?:please|now|ok|(?:can|could|would) you)\W+)*"
_EDIT = r"(?:translate|proofread|re-?(?:write|word|phrase|format)|paraphrase|summari[sz]e|shorten|simplify|repeat)\b"
_SUPPLIED = r"""[^:\n"“]{0,120}(?::\s|\n|["“]| ')\s*\S"""
_TASK = re.compile(
    rf"{_LEAD_IN}(?:{_EDIT}{_SUPPLIED}|translate\b[^?]*$"
    rf"|(?:make|put|say|turn|convert|correct|improve|edit|polish|classify) (?:this|these|the following)\b{_SUPPLIED}"
    r"|(?:fix|correct|check|improve)\b.{0,30}\b(?:grammar|spelling|punctuation|typos?|sentence)\b)",
    re.IGNORECASE,
)
_ABOUT_REPLY = re.compile(
    rf"{_LEAD_IN}(?:({_EDIT})|make|put|say|explain|turn|write) (?:that|it|this|the above|your|the (?:last|previous))\b",
    re.IGNORECASE,
)
_NEW_QUESTION = re.compile(r"\W*(?:what|how|which|where|when|who)\b(?!.*\b(?:mean|that|it)\b)", re.IGNORECASE)
_MATERIAL = r"(?:text|passage|context|paragraph|article|excerpt|document|conversation|chat|history)"
_POINTER = re.compile(rf"\b(?:(?:following|above|given|provided) {_MATERIAL}|{_MATERIAL} (?:above|below))\b", re.I)
_LABELLED = re.compile(rf"^[#*< ]*(?:{_MATERIAL}|chat.history|user|assistant)[*]*[:>]", re.IGNORECASE | re.MULTILINE)
_STOPS = "。！？："  # noqa: RUF001
_QUESTION = re.compile(
    rf"(?:^|(?<=[.!?:] )|(?<=[{_STOPS}]))((?:(?![.!?:] )[^\n{_STOPS}]){{1,400}}[?\uff1f])", re.MULTILINE
)
_POINTS_BACK = re.compile(
    r"\b(?:it|its|he|him|his|she|her|they|them|their|th(?:is|at|ese|ose)|there|ones?|else|also|too|more|others?|same)\b"
    r"|^\W*(?:and|but|so|then|what about|how about)\b",
    re.IGNORECASE,
)
_COURTESY = """hi hello hey thanks thank ok okay great good nice cool perfect fine yes no sure bye goodbye morning
    evening please sorry lot much got see helpful"""
_REWORDING = """say put make explain tell give write rewrite reword rephrase repeat summarise summarize summary shorten
    simplify translate elaborate expand clarify answer reply response last previous short shorter brief briefly concise
    long longer simple simpler simply plain easier clear clearer formal casual detail different another way less fewer
    bit little one two three five ten word sentence line paragraph bullet point list table json term language like child
    kid year old understand mean use try instead tl dr tldr english german french spanish italian chinese japanese"""


class Query(NamedTuple):
    text: str
    context: str  # what the turn refers back to
    own_keys: set[int]  # a passage must hold one of these, if there are any, so that the context alone can't choose it


class Turns:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._idle, self._rewording = (set(analyzer.keys(words)) for words in (_COURTESY, _REWORDING))
        self._idle |= analyzer.stop_keys.union(analyzer.keys(ENGLISH_STOP_WORDS))

    def _topic(self, text: str) -> set[int]:
        """Returns the words that say what a text is about."""
        return {
            self._analyzer.key(word) for word in words_in(text) if not word.isdecimal() or len(word) > 2
        } - self._idle

    def asking(self, messages: Sequence[Message]) -> list[int]:
        """Lists the user's turns up to the one that needs passages. To reword a reply takes that reply's."""
        turns = [number for number, message in enumerate(messages) if message["role"] == "user"]
        if len(turns) > 1 and self._is_rewording(text_of(messages[turns[-1]])):
            while len(turns) > 1 and (
                self._is_rewording(text := text_of(messages[turns[-1]])) or not self._topic(text)
            ):
                turns.pop()
        return turns

    def _is_rewording(self, text: str) -> bool:
        if len(text) > _LONGEST_FOLLOW_UP or _NEW_QUESTION.match(text):
            return False
        if (about := _ABOUT_REPLY.match(text)) and not re.match(_SUPPLIED, rest := text[about.end() :]):
            return bool(about[1] or self._topic(rest) & self._rewording or not self._topic(rest))
        return bool(topic := self._topic(text)) and topic <= self._rewording

    def queries(self, text: str, earlier: Sequence[str]) -> Iterator[Query]:
        """Yields the searches to try for a turn, after the user's `earlier` ones. A task on its own text has none."""
        ends = text if len(text) <= 2 * _LONGEST_QUERY else f"{text[:_LONGEST_QUERY]}\n{text[-_LONGEST_QUERY:]}"
        question = next(reversed(_QUESTION.findall(ends)), "").strip()
        has_material = len(words_in(ends)) - len(words_in(question)) > _MATERIAL_WORDS and _POINTER.search(ends)
        if _TASK.match(ends) or has_material or _LABELLED.search(ends) or not (question or self._topic(ends)):
            return
        context = " ".join(turn[-_LONGEST_FOLLOW_UP:] for turn in earlier[-_EARLIER_TURNS:])
        whole = ends.strip() if len(ends) <= _LONGEST_QUERY else ""
        for wording in filter(None, dict.fromkeys([whole, question or whole or ends[-_LONGEST_QUERY:]])):
            topic, points_back = self._topic(wording), _POINTS_BACK.search(wording)
            tries = [Query(wording, "", set())] if topic else []
            if context and len(wording) <= _LONGEST_FOLLOW_UP and (points_back or len(topic) <= _FEW_WORDS):
                leaning = Query(wording, context, set() if points_back and question else topic)
                tries.insert(0 if points_back else 1, leaning)
            yield from tries
