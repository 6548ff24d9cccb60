"""Makes cloze questions from sentences: a number, name or noun phrase is the answer to the words around it."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gramtable.decoding.recall.grammar import FIRST_FUNCTION_KIND, Kind, kind_of
from gramtable.decoding.recall.sentences import Sentence
from gramtable.decoding.recall.spans import MOST_WORDS, Gap, words_of

_NUMERIC = (Kind.NUMBER, Kind.YEAR, Kind.MONTH)
_NOMINAL = (Kind.CONTENT, Kind.GERUND, Kind.NAME)
_WEIGHTS = {"number": 1.5, "name": 1.3, "phrase": 0.5}  # of each such answer in a sentence
_AUXILIARIES = ("did", "does", "was", "is", "were", "has", "")


class Cloze(NamedTuple):
    question: str
    answer: list[int]  # its words' keys


class _Choice(NamedTuple):
    kind: str
    first: int
    stop: int


def cloze_from(
    sentence: Sentence, nearby: Sequence[str], strangers: Sequence[str], chance: random.Random
) -> Cloze | None:
    """`nearby` are words of the sentence's passage, and `strangers` stand in for synonyms."""
    words, (_, _, kinds, gaps, _) = sentence.words, words_of([sentence])
    kind_list, gap_list = [*kinds.tolist(), Kind.FUNCTION], gaps.tolist()
    if not (choices := list(_answers(kind_list, gap_list, chance))):
        return None
    ((kind, first, stop),) = chance.choices(choices, [_WEIGHTS[choice.kind] for choice in choices])
    before, after = words[:first], words[stop:]
    is_followed = gap_list[stop] == Gap.SPACE and kind_list[stop] == Kind.CONTENT
    if before and kind_list[first - 1] == Kind.ARTICLE:
        before = before[:-1]
    if kind == "number" and {Kind.YEAR, Kind.MONTH}.intersection(kind_list[first:stop]):
        opening = chance.choice([["when"], ["when"], ["in", "what", "year"]] if stop == first + 1 else [["when"]])
        before = before[:-1] if before and kind_of(before[-1]) == Kind.PLACE else before
    elif kind == "number":
        opening = ["how", "many", *after[:is_followed]] if is_followed else ["how", chance.choice(["many", "much"])]
        after, stop = after[is_followed:], stop + (is_followed and chance.random() < 0.25)
    elif kind == "name" and before and kind_of(before[-1]) == Kind.PLACE and chance.random() < 0.6:
        opening, before = chance.choice([["where"], ["where"], ["in", "what", "country"]]), before[:-1]
    elif kind == "name" and chance.random() < 0.45:
        opening = ["who"]
    elif kind == "phrase" and stop > first + 1 and kind_list[stop - 2] in _NOMINAL and chance.random() < 0.15:
        opening, stop = ["what", "kind", "of", words[stop - 1]], stop - 1
    else:
        is_led = first and gap_list[first] == Gap.SPACE and kind_list[first - 1] == Kind.CONTENT
        heads = [*after[:is_followed], *words[first - is_led : first], *words[first + 1 : stop][-1:]]
        opening = ["what", chance.choice([*heads, *chance.choices(strangers, k=2)])][: chance.randint(1, 2)]

    body = _garbled(_around(before, after, chance), strangers, chance)
    for pool, share in ((nearby, 0.4), (nearby, 0.2), (strangers, 0.45), (strangers, 0.2)):
        if chance.random() < share:
            body.insert(chance.randint(0, len(body)), chance.choice(pool))
    body = [word for word in body if word not in words[first:stop] or kind_of(word) >= FIRST_FUNCTION_KIND]
    parts = [*body, *opening] if chance.random() < 0.12 else [*opening, chance.choice(_AUXILIARIES), *body]
    return Cloze(" ".join(parts), sentence.keys[first:stop])


def _answers(kinds: list[int], gaps: list[int], chance: random.Random) -> Iterator[_Choice]:
    def run_from(first: int, members: Sequence[int], links: Sequence[int] = ()) -> int:
        stop = first + 1
        while gaps[stop] <= Gap.JOINT or (gaps[stop] == Gap.COMMA and kinds[first] == Kind.MONTH):
            if kinds[stop] in members or gaps[stop] == Gap.JOINT:
                stop += 1
            elif kinds[stop] in links and gaps[stop + 1] == Gap.SPACE and kinds[stop + 1] in members:
                stop += 2
            else:
                break
        return stop

    first = 0
    while first < len(kinds) - 1:
        kind, stop = "", first + 1
        if kinds[first] in _NUMERIC:
            kind, stop = "number", run_from(first, _NUMERIC)
        elif kinds[first] == Kind.NAME:
            kind, stop = "name", run_from(first, [Kind.NAME], [Kind.OF, *[Kind.AND] * (chance.random() < 0.5)])
            kind = "phrase" if stop == 1 else kind  # it may only have the capital of its sentence
        elif kinds[first] in _NOMINAL:
            links = [Kind.OF] * (chance.random() < 0.25) + [Kind.AND] * (chance.random() < 0.7)
            stop = run_from(first, _NOMINAL[:2], links)
            is_whole = gaps[stop] != Gap.SPACE or kinds[stop] not in (*_NUMERIC, Kind.NAME, Kind.ARTICLE)
            kind = "phrase" if is_whole and (gaps[first] != Gap.SPACE or kinds[first - 1] != Kind.FUNCTION) else ""
        if kind and stop - first <= MOST_WORDS and gaps[first] != Gap.JOINT:
            yield _Choice(kind, first, stop)
        first = stop


def _around(before: list[str], after: list[str], chance: random.Random) -> list[str]:
    """Picks words on either side of the answer, and at times the sentence's first, which are often its subject."""
    has_before = len(before) > 2 and (len(after) < 3 or chance.random() < 0.75)
    has_after = not has_before or chance.random() < 0.35
    skipped = [chance.choice([0, 0, 0, 0, 1, 2, 4]) for _ in range(2)]
    left = before[: max(2, len(before) - skipped[0])][-chance.randint(3, 10) :] if has_before else []
    right = after[skipped[1] :][: chance.randint(2, 6) if has_before else chance.randint(4, 11)] if has_after else []
    subject = before[: chance.randint(2, 4)] if len(before) > len(left) + 4 and chance.random() < 0.4 else []
    return subject + (right + left if chance.random() < 0.3 else left + right)


def _garbled(words: list[str], strangers: Sequence[str], chance: random.Random) -> list[str]:
    noise, kept = chance.uniform(0, 0.5), []
    for word in words:
        if chance.random() > noise * (0.5 if kind_of(word) == Kind.NAME else 1):
            kept.append(word)
        elif kind_of(word) < FIRST_FUNCTION_KIND and chance.random() < 0.5:
            kept.append(chance.choice(strangers))
    if len(kept) > 2 and chance.random() < 0.5:
        kept.insert(chance.randrange(len(kept)), kept.pop(chance.randrange(len(kept))))
    return kept
