"""Sorts words and questions into rough kinds. The lists are English: other languages go by case, digits and rarity."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache


class Kind(IntEnum):
    CONTENT, NAME, NUMBER, YEAR, MONTH, GERUND, PAST, ADVERB = range(8)
    ARTICLE, OF, PLACE, BY, AS, PREPOSITION, BE, AND, FUNCTION = range(8, 17)


FIRST_FUNCTION_KIND = Kind.ARTICLE

_LISTS = {
    Kind.NUMBER: """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
        seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
        billion half""",
    Kind.PAST: """became become began begun brought built came chose drew fell found gave given grew held include
        includes including kept known led left lost made meant met paid ran rose said saw seen sent shown sold spent
        stood taken thought told took use uses using went won written wrote""",
    Kind.ARTICLE: "a an the his her its their our your my this these those",
    Kind.OF: "of",
    Kind.PLACE: "in at on near from",
    Kind.BY: "by",
    Kind.AS: "as called named",
    Kind.PREPOSITION: """about above across after against along among around before behind below between beyond during
        for into like off onto out over per since through throughout to toward towards under until up upon via with
        within without""",
    Kind.BE: "am are be been being is was were",
    Kind.AND: "and or",
    Kind.FUNCTION: """all also although another any because both but can could did do does each had has have having he
        here him how however i if it many may me might more most much must no not now often only other s several shall
        she should so some still such t than that them then there they though thus too us very we what when where
        whether which while who whom whose why will would yet you""",
}
_KINDS = {word: kind for kind, words in _LISTS.items() for word in words.split()}
_MONTH = re.compile("January|February|March|April|May|June|July|August|September|October|November|December")
_ENDINGS = {"ing": Kind.GERUND, "ed": Kind.PAST, "ly": Kind.ADVERB}


@lru_cache(1 << 14)
def kind_of(word: str) -> Kind:
    if word[0].isdigit():
        return Kind.YEAR if len(word) == 4 + word.endswith("s") and "1000" <= word < "2100" else Kind.NUMBER
    if _MONTH.fullmatch(word):
        return Kind.MONTH
    if word.lower() in _KINDS and (len(word) == 1 or not word.isupper()):
        return _KINDS[word.lower()]
    if word != word.lower():
        return Kind.NAME
    return next((kind for ending, kind in _ENDINGS.items() if len(word) > 4 and word.endswith(ending)), Kind.CONTENT)


class Asks(IntEnum):
    THING, PERSON, TIME, YEAR, PLACE, NUMBER, KIND, REASON = range(8)


_QUESTION_WORDS = dict.fromkeys(("what", "which"), Asks.THING) | dict.fromkeys(("who", "whom", "whose"), Asks.PERSON)
_QUESTION_WORDS |= {"when": Asks.TIME, "where": Asks.PLACE, "why": Asks.REASON, "how": Asks.REASON}
_REQUESTS = ("name", "tell", "explain", "describe", "define")
_NARROWED_BY = {
    Asks.TIME: "date day month century time",
    Asks.YEAR: "year years decade",
    Asks.PLACE: "city country town state region place",
    Asks.NUMBER: "many much long old far large big high often percentage percent number age",
    Asks.KIND: "kind kinds type types sort form",
}
_NARROWED = {word: asks for asks, words in _NARROWED_BY.items() for word in words.split()}


def asked_by(words: Sequence[str]) -> tuple[Asks, range]:
    """Tells what a question asks for, and which of its words say so."""
    lowered = [word.lower() for word in words]
    found = [place for place, word in enumerate(lowered) if word in _QUESTION_WORDS]
    if not found:
        return Asks.THING, range(bool(words) and lowered[0] in _REQUESTS)
    # "When" may only open a clause, and "which" only join one.
    first = next((place for place in found if lowered[place] == "what"), found[0])
    first = found[0] if lowered[found[0]] in ("who", "how") and not found[0] else first
    asks, following = _QUESTION_WORDS[lowered[first]], "".join(lowered[first + 1 : first + 2])
    if lowered[first] in ("what", "which", "how") and following in _NARROWED:
        return _NARROWED[following], range(first, first + 2)
    return asks, range(first, first + 1)
