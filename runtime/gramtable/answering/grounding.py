"""Decides whether a conversation gets passages, and which."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gramtable.answering.citations import Cited, Citer
from gramtable.answering.messages import Message, check_messages, text_of, with_opening
from gramtable.answering.prompt import opening_for
from gramtable.answering.turns import Query, Turns
from gramtable.retrieval.passages import Passage
from gramtable.retrieval.search import Searcher, check_search
from gramtable_schemas.errors import Error
from gramtable_schemas.words import Analyzer

_MOST_PASSAGES = 3
_MOST_BEHIND = 1.5  # the best passage's score, for another to be read too


class Threshold(NamedTuple):
    """What the best passage needs: the reranker's score or, with no reranker, both of `Searcher.coverage`'s figures."""

    score: float
    coverage: float
    rarity: float


# A later turn is likelier to be about the corpus, and people word it more loosely.
_FIRST_TURN, _LATER_TURN, _STRICT = Threshold(0, 0.45, 0.8), Threshold(-3, 0.4, 0.8), Threshold(2.6, 0.6, 0.8)


@dataclass(frozen=True)
class Grounding:
    """`messages` are for the model, and `sources` are the passages in them, the best first."""

    messages: list[Message]
    sources: list[Passage]
    _analyzer: Analyzer = field(repr=False, compare=False)
    _given: list[str] = field(repr=False)  # the messages' own texts
    _question: str = field(repr=False)

    def cite(self, reply: str) -> Cited:
        """Points each supported sentence of a reply to its passage, and lists names and numbers that are in none."""
        if not isinstance(reply, str | None):
            raise Error(f"cite takes the reply's text, not {type(reply).__name__}.")
        return Citer(self._analyzer, self.sources, self._question, self._given).cite(reply or "")


def ground(
    searcher: Searcher,
    messages: Sequence[Message],
    k: int | None,
    under: str | None,
    fits: Callable[[list[Message]], bool] | None = None,
    strict: bool = False,
    special_tokens: Collection[str] = (),
) -> Grounding:
    """Does what `Table.ground` does. `special_tokens` are the model's, besides those of well-known forms."""
    check_messages(messages)
    check_search("", _MOST_PASSAGES if k is None else k, under, "words")
    texts, turns, given = list(map(text_of, messages)), Turns(searcher.analyzer), list(messages)
    if not (own := turns.asking(messages)):
        return Grounding(given, [], searcher.analyzer, texts, "")
    *earlier, asking = own
    least = _STRICT if strict else _LATER_TURN if earlier else _FIRST_TURN
    queries = turns.queries(texts[asking], [texts[turn] for turn in earlier])
    sources = next(filter(None, (_fitting(searcher, query, k, under, least) for query in queries)), [])
    while sources:
        opened = with_opening(messages[asking], opening_for(sources, special_tokens))
        grounded = [*given[:asking], opened, *given[asking + 1 :]]
        if not fits or fits(grounded):
            return Grounding(grounded, sources, searcher.analyzer, texts, texts[asking])
        sources = sources[: min(len(sources) - 1, len(sources) * 3 // 4 + 1)]
    return Grounding(given, [], searcher.analyzer, texts, texts[asking])


def _fitting(searcher: Searcher, query: Query, k: int | None, under: str | None, least: Threshold) -> list[Passage]:
    """Returns the passages that are worth reading: none unless the best fits the query."""
    found, by = searcher.search(query.text, k or _MOST_PASSAGES, under, searcher.best_way[0], query.context)
    if not found or (query.own_keys and query.own_keys.isdisjoint(searcher.keys_in(found[0]))):
        return []
    if by == "reranked":
        kept = [passage for passage in found if passage.score >= max(found[0].score - _MOST_BEHIND, least.score)]
    else:
        coverage, rarity = searcher.coverage(query.text, found[0], query.context)
        kept = found[:2] if coverage >= least.coverage and rarity >= least.rarity else []
    return found if k and kept else kept
