"""Searches passages by words, by meaning, by both, or by both and then a cross-encoder."""

from collections.abc import Callable, Set
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from gramtable.extras import needs_extra
from gramtable.retrieval.bm25 import WordQuery, idf
from gramtable.retrieval.passages import Passage, PassageReader
from gramtable.retrieval.repeats import Hit, Ranking, hits_of, without_crowding
from gramtable.retrieval.vectors import PassageVectors
from gramtable.storage.sizes import check_count
from gramtable.storage.vector_index import top_k
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import CorruptTable, Error

if TYPE_CHECKING:
    from gramtable.retrieval.models import Encoder, Reranker

By = Literal["words", "meaning", "both", "reranked"]

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LONGEST_QUERY = 10_000  # characters
_FUSED, _WORD_SHARE = 100, 0.4  # passages from each ranking, and BM25's part in their fused score
_RERANKED, _MOST_BEHIND = 8, 0.5  # a passage with under half the best score seldom wins, and is not worth reading
_FIRST_STAGE_WEIGHT, _UNREAD_LOGIT = 3.0, -12.0
_CONTEXT_WEIGHT = 0.3
_SAMPLED_FOR_LANGUAGE = 3


class Found(NamedTuple):
    passages: list[Passage]
    by: By  # it is less than was asked for where a model can't read the passages' language


class Searcher:
    """Loads each model when it is first needed. `encoder` is where the table's own is, if it has moved."""

    def __init__(self, reader: PassageReader, encoder: str | None, reranker: str | None) -> None:
        self._reader, self._table = reader, reader.generation.folder.parent
        self.analyzer, self.has_vectors = reader.analyzer, reader.retrieval.vectors is not None
        self.prefetch: Callable[[int], None] | None = None  # is given the likeliest passage before the reranker runs
        self._encoder_name, self._reranker_name = encoder or reader.retrieval.encoder, reranker or RERANKER
        self._has_named_model = bool(encoder or reranker)  # which is never passed over

    @cached_property
    def _vectors(self) -> PassageVectors:
        if not self.has_vectors:
            raise Error(
                f"{self._table} has no passage vectors. Build it with --set recall.vectors=true, "
                "or search by words or reranked."
            )
        return PassageVectors(self._reader)

    @cached_property
    def _encoder(self) -> "Encoder":
        first, reader = self._vectors.rows(np.array([0]))[0], self._reader
        with needs_extra("search", "Searching by meaning"):
            from gramtable.retrieval.models import cached_encoder
        encoder = cached_encoder(str(self._encoder_name))
        text = reader.records(np.array([0]))[0].rendered(reader.spellings)
        encoder.check(text, first, self._table, reader.retrieval.encoder)
        return encoder

    @cached_property
    def _reranker(self) -> "Reranker":
        with needs_extra("search", "Reranking"):
            from gramtable.retrieval.models import cached_reranker
        return cached_reranker(self._reranker_name)

    @cached_property
    def best_way(self) -> tuple[By, str]:
        """Returns the best search whose models can be loaded, and what keeps it from a better one."""
        by: By = "words"
        try:
            if self.has_vectors and self._encoder:
                by = "both"
            _ = self._reranker
        except Error as error:
            if isinstance(error, CorruptTable) or self._has_named_model:
                raise
            return by, str(error)
        return "reranked", ""

    def search(self, text: str, k: int, under: str | None, by: By, context: str = "") -> Found:
        """`context` is what the text refers back to, as in a conversation. It counts for less."""
        check_search(text, k, under, by)
        text, context = (own.encode(errors="replace").decode() for own in (text, context))
        k, reader = min(int(k), self._reader.count), self._reader
        has_meaning = by in ("meaning", "both") or (by == "reranked" and self.has_vectors)
        encoder, reranker = self._encoder if has_meaning else None, self._reranker if by == "reranked" else None
        within, weights = reader.under(under), self._weights(text, context)
        if not within or not weights:
            return Found([], by)
        words = WordQuery(reader.index, weights)
        ranking: Ranking = partial(words.best, within=within)
        if by in ("both", "reranked") and (sample := self._sample(text, ranking)):
            encoder, reranker = (model if model and model.reads(sample) else None for model in (encoder, reranker))  # type: ignore[assignment]
        if encoder and by == "meaning":
            ranking = partial(self._vectors.nearest, self._vector(text, context), within=within)
        elif encoder:
            ranking = partial(self._fused, words, self._vector(text, context), within)
        keys = weights.keys() - reader.analyzer.stop_keys
        if reranker:
            hits = self._reranked(f"{context} {text}".lstrip(), keys, ranking, k)
        else:
            hits = without_crowding(reader, ranking, keys, k)
            by = "meaning" if by == "meaning" else "both" if encoder else "words"
        return Found([reader.passage(hit.record, hit.score) for hit in hits], by)

    def _weights(self, text: str, context: str) -> dict[int, float]:
        earlier = {key: _CONTEXT_WEIGHT * min(weight, 1) for key, weight in self.analyzer.query(context).items()}
        return earlier | self.analyzer.query(text)

    def _vector(self, text: str, context: str) -> Array:
        vector = self._encoder.vector(text)
        return vector + _CONTEXT_WEIGHT * self._encoder.vector(context) if context else vector

    def fetch(self, passage_id: str) -> Passage | None:
        number = self._reader.number_of(passage_id)
        return None if number is None else self._reader.passage(self._reader.records(np.array([number]))[0], 0)

    def keys_in(self, passage: Passage) -> set[int]:
        return set(self.analyzer.keys(" ".join([passage.title, *passage.section, passage.text])))

    def coverage(self, text: str, passage: Passage, context: str) -> tuple[float, float]:
        """Measures the share of a query's words that a passage holds, by their rarity, and how rare those are together.

        The latter is 1 for a word that only one passage has.
        """
        weights, index = self._weights(text, context), self._reader.index
        keys = list(weights.keys() - self.analyzer.stop_keys)
        held = self.keys_in(passage)
        rarities = np.array(
            [idf(max(term.passages, 1), index.count) / idf(1, index.count) for term in index.terms(keys)]
        )
        rarities *= [min(weights[key], 1) for key in keys]
        shared = float(rarities @ [key in held for key in keys])
        return shared / (rarities.sum() or 1), shared

    def _sample(self, text: str, ranking: Ranking) -> str:
        """Returns text that tells a search's language. A query alone is too short for that."""
        hits = hits_of(self._reader, *ranking(_SAMPLED_FOR_LANGUAGE))
        return "".join(f"{text}\n{hit.record.rendered(self._reader.spellings)}\n" for hit in hits)

    def _fused(self, words: WordQuery, vector: Array, within: range, k: int) -> tuple[Array, Array]:
        """Gives the best of each ranking both scores, scaled so that its first has 1 and its hundredth 0."""
        depth = max(k, _FUSED)
        by_words, bm25 = words.best(depth, within)
        by_meaning, cosines = self._vectors.nearest(vector, depth, within)
        numbers = np.union1d(by_words, by_meaning)
        scores = _WORD_SHARE * _scaled(words.scores(numbers), np.append(bm25, np.zeros(_FUSED)))
        return top_k(numbers, scores + (1 - _WORD_SHARE) * _scaled(self._vectors.cosines(vector, numbers), cosines), k)

    def _reranked(self, text: str, keys: Set[int], ranking: Ranking, k: int) -> list[Hit]:
        """Orders the contenders again, by the reranker's logit less a part of what they trailed the first by."""
        if not (hits := without_crowding(self._reader, ranking, keys, max(k, _RERANKED))):
            return []
        behind = np.maximum.accumulate([1 - hit.score / (hits[0].score or 1) for hit in hits])
        if self.prefetch:
            self.prefetch(hits[0].number)
        contenders = hits[: np.count_nonzero(behind[:_RERANKED] <= _MOST_BEHIND)] or hits[:1]
        logits = self._reranker.logits(text, [hit.record.rendered(self._reader.spellings) for hit in contenders])
        scores = np.append(logits, [logits.min(initial=_UNREAD_LOGIT)] * (len(hits) - len(logits)))
        scores -= _FIRST_STAGE_WEIGHT * behind
        return [hits[place]._replace(score=float(scores[place])) for place in np.argsort(-scores, kind="stable")[:k]]


def _scaled(scores: Array, best: Array) -> Array:
    lowest = best[:_FUSED][-1]
    return np.asarray((scores - lowest) / (best[0] - lowest or 1))


def check_search(text: object, k: object, under: object, by: object) -> None:
    if not isinstance(text, str):
        raise Error(f"search takes one text, not {type(text).__name__}.")
    if len(text) > LONGEST_QUERY:
        raise Error(f"A query may have {LONGEST_QUERY:,} characters, and this has {len(text):,}. Search for a part.")
    check_count("k", k)
    if not isinstance(under, str | None):
        raise Error(f"under must be text that a passage's source starts with, such as 'guide/', not {under!r}.")
    if not isinstance(by, str) or by not in get_args(By):
        raise Error(f"by must be one of {', '.join(get_args(By))}, not {by!r}.")
