"""SMC: a memory of interactions, routed to domains and sub-clusters, and consolidated into a state for each."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gramtable.pretrained.causal import causal_model
from gramtable.pretrained.encoder import check_same_encoder, checked_text, key_vectors, load_encoder, query_vector
from gramtable.pretrained.loading import auto_tokenizer
from gramtable.pretrained.models import context_length
from gramtable.pretrained.tokenizer import load_tokenizer, plain_backend, start_tokens, tokenizer_checksum
from gramtable.states import routing
from gramtable.states.attention import record_after
from gramtable.states.binding import check_bound, format_for
from gramtable.states.injection import Chunk, Injecting, StateSource
from gramtable.states.journal import Interaction, Journal, Settings, Snapshot
from gramtable.states.prompts import Prompter
from gramtable.states.recurrent import is_recurrent, read
from gramtable.storage.sizes import check_count
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.states import State, decode_state, encode_state, split_tokens

_TOKENS_AT_ONCE = 512
_KEY_TOKENS = 128  # encoders cut longer texts short
_NEGLIGIBLE = 2.0**-30  # a weight that float32 can't show
_BLANK_LINE = "\n\n"
_PROBE = "Where did I leave the keys on Monday?"


class ConversationMemory(Injecting):
    """Creates or opens the store in the folder `path`. Settings are fixed when it is created: see docs/states.md."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Any,
        *,
        tokenizer: Any = None,
        encoder: str | None = None,
        keep: int | str | None = None,
        episodes: int | str | None = None,
        alpha: float | None = None,
        clusters: int | None = None,
        dtype: str | None = None,
        layers: int | str | None = None,
        domains: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._path, self._model = Path(path).expanduser(), causal_model(model)
        name = self._model.name_or_path
        if tokenizer is None and not name:
            raise Error("This model has no name to load its tokenizer by. Pass tokenizer=.")
        self._tokenizer = load_tokenizer(name) if tokenizer is None else plain_backend(tokenizer, name)
        self._is_recurrent = is_recurrent(self._model.config)
        if not self._is_recurrent and keep not in (None, 1):
            raise Error("An attention model's last state holds all the earlier ones. Leave out keep.")
        asked = {"keep": keep, "episodes": episodes, "alpha": alpha, "clusters": clusters}
        given = {key: _checked(key, value) for key, value in asked.items() if value is not None}
        examples = routing.checked_domains(routing.DOMAINS if domains is None else domains)
        layers = None if layers is None else _checked("layers", layers) or self._model.config.num_hidden_layers

        def first_settings() -> Settings:
            templated = None if self._is_recurrent else tokenizer or auto_tokenizer(name)
            state_format = format_for(self._model, dtype or "auto", layers, templated)
            # An attention model keeps every episode, because it has nothing else to remember by.
            defaults: dict[str, Any] = {} if self._is_recurrent else {"episodes": 0}
            settings = Settings(state_format, tokenizer_checksum(self._tokenizer), **defaults | given)
            place = str(Path(encoder).resolve() if encoder and Path(encoder).is_dir() else encoder or settings.encoder)
            prototypes = routing.prototypes_of(load_encoder(place), examples)
            probe = tuple(key_vectors(load_encoder(place), [_PROBE])[0].tolist())
            return replace(settings, encoder=place, probe=probe, prototypes=prototypes)

        self._journal = Journal(self._path, first_settings)
        self._settings = settings = self._journal.settings
        try:
            names = None if domains is None else list(examples)
            stored = vars(settings) | vars(settings.states) | {"domains": list(settings.prototypes)}
            for key, value in (given | {"dtype": dtype, "layers": layers, "domains": names}).items():
                if value not in (None, "auto", stored[key]):
                    raise Error(f"{self._path} was created with another {key}, which can't change. Leave {key} out.")
            check_bound(self._model, settings.states, self._path)
            if tokenizer_checksum(self._tokenizer) != settings.tokenizer:
                raise Error(f"{self._path} was created with another tokenizer. Pass that one as tokenizer=.")
            self._encoder = load_encoder(str(encoder or settings.encoder))
            (probe,) = key_vectors(self._encoder, [_PROBE])
            check_same_encoder(self._encoder, probe, settings.probe, self._path, settings.encoder)
        except BaseException:
            self.close()
            raise

    @cached_property
    def _prompter(self) -> Prompter:
        return Prompter(self._tokenizer.to_str(), self._settings.states)

    def add(self, text: str) -> Interaction:
        """Reads, routes and consolidates one interaction. When this returns it is on disk."""
        check_bound(self._model, self._settings.states, self._path)
        tokens = (
            start_tokens(self._tokenizer) + self._tokenizer.encode(checked_text(text), add_special_tokens=False).ids
        )
        key = self._key(tokens)
        snapshots = list(self._snapshots(tokens)) if self._is_recurrent else [self._episode(text, len(tokens), key)]
        journal, domain = self._journal, routing.domain_of(key, self._settings.prototypes)

        def store() -> Interaction:
            cluster = routing.cluster_to_join(key, domain, self._clusters(), self._settings.clusters)
            before = journal.consolidated(cluster.id) if cluster else None
            state = self._blend(before, [snapshot.state for snapshot in snapshots])
            number = journal.put_cluster(cluster and cluster.id, domain, key + (cluster.keys if cluster else 0), state)
            return journal.append(Interaction(0, text, domain, number), tokens, key, snapshots)

        return journal.write(store)

    def open(self, question: str) -> list[Chunk]:
        """Returns the consolidated state of the sub-cluster nearest the question, or nothing if the store is empty.

        The time doesn't depend on the length of the history. The chunk has no text, being a blend of many. Its ID is
        minus the sub-cluster's, so that `forget` can't take it for an interaction's. An attention model's states
        can't be blended, so it gets the nearest interaction.
        """
        if not self._is_recurrent:
            return self.search(question)
        journal, key = self._journal, query_vector(self._encoder, question)

        def consolidated() -> list[Chunk]:
            if not (cluster := self._route(key)):
                return []
            return [self._chunk(-cluster.id, (), cluster.score(key), journal.consolidated(cluster.id))]

        return journal.read(consolidated)

    def search(self, question: str, k: int = 1) -> list[Chunk]:
        """Returns the nearest exact states that the question's sub-cluster has kept, under their interactions' IDs.

        An attention model has no consolidated state to fall back on, so all sub-clusters are searched for it.
        """
        check_count("k", k)
        journal, key = self._journal, query_vector(self._encoder, question)

        def nearest() -> list[Chunk]:
            clusters = filter(None, [self._route(key)]) if self._is_recurrent else self._clusters()
            kept = (row for cluster in clusters for row in journal.kept_keys(cluster.id))
            scored = sorted(((float(own @ key), number, length) for number, length, own in kept), reverse=True)[:k]
            return [self._kept_chunk(*found, is_first=not place) for place, found in enumerate(scored)]

        return journal.read(nearest)

    def _kept_chunk(self, score: float, number: int, length: int, is_first: bool) -> Chunk:
        row = self._journal.kept_state(number, length)
        if self._is_recurrent:
            return self._chunk(number, self._journal.tokens(number)[:length], score, row)
        text = self._journal.interactions(number)[0].text
        first, later = split_tokens(row)[0], self._prompter.later(text + _BLANK_LINE)
        source = StateSource(self._path, self._settings.states, lambda: row, first, later)
        return Chunk(number, text, first if is_first else later, score, source)

    def forget(self, *interactions: Interaction | int) -> None:
        """Erases them, and consolidates their sub-clusters again from the other interactions. It is all or nothing."""
        check_bound(self._model, self._settings.states, self._path)
        if any(isinstance(item, list | tuple | set) for item in interactions):
            raise Error("Give each interaction as an argument of its own: forget(*interactions).")
        self._journal.write(lambda: self._erase(interactions))

    def _erase(self, interactions: Sequence[Interaction | int]) -> None:
        journal = self._journal
        forgotten = list(map(journal.find, interactions))
        for item in forgotten:
            journal.remove(item.id)
        for number, domain in {(item.cluster, item.domain) for item in forgotten}:
            members = journal.members(number)
            if not members:
                journal.remove_cluster(number)
                continue
            state, alpha = None, self._settings.alpha
            horizon = math.ceil(math.log(_NEGLIGIBLE, 1 - alpha)) if alpha < 1 else 1
            for member in list(members)[-horizon:]:
                again = (snapshot.state for snapshot in self._snapshots(journal.tokens(member)))
                state = self._blend(state, (journal.kept_states(member) or list(again)) if self._is_recurrent else [])
            assert state is not None
            journal.put_cluster(number, domain, np.sum(list(members.values()), axis=0), state)

    def __iter__(self) -> Iterator[Interaction]:
        """Yields the interactions, from the oldest."""
        return iter(self._journal.read(self._journal.interactions))

    def __len__(self) -> int:
        return self._journal.read(self._journal.count)

    def close(self) -> None:
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _snapshots(self, tokens: Sequence[int]) -> Iterator[Snapshot]:
        """Yields the states at `keep` evenly spaced tokens, of which the last is the end."""
        state_format, state, done = self._settings.states, None, 0
        count = min(self._settings.keep or len(tokens), len(tokens))
        for stop in (len(tokens) * part // count for part in range(1, count + 1)):
            for first in range(done, stop, _TOKENS_AT_ONCE):
                piece = torch.tensor([tokens[first : min(stop, first + _TOKENS_AT_ONCE)]])
                (state,) = read(self._model, piece, state_format.layers, state)
            assert state
            lead_up = tokens[max(0, min(done, stop - _KEY_TOKENS)) : stop]
            yield Snapshot(stop, self._key(lead_up), encode_state(state, state_format))
            done = stop

    def _episode(self, text: str, length: int, key: Array) -> Snapshot:
        """Has an attention model read an interaction, as the start of a prompt."""
        tokens = self._prompter.first(text + _BLANK_LINE)
        if context_length(self._model, len(tokens) + 1) <= len(tokens):
            raise Error(f"The interaction has {len(tokens):,} tokens, more than the model can read. Add it in parts.")
        if not (record := record_after(self._model, tokens, self._settings.states)):
            raise Error(f"The model reached a state that {self._settings.states.dtype} can't hold. Use float32.")
        return Snapshot(length, key, np.frombuffer(record, np.uint8))

    def _blend(self, before: Array | None, kept: list[Array]) -> Array:
        """Updates the moving average, in float32, with the mean of an interaction's states as its new term."""
        if not self._is_recurrent:
            return np.empty(0, np.uint8)
        new: Array = np.asarray(sum(row.view(self._settings.states.dtype).astype(np.float32) for row in kept))
        new /= len(kept)
        if before is not None:
            new = (1 - self._settings.alpha) * before.view(np.float32) + self._settings.alpha * new
        return new.view(np.uint8)

    def _key(self, tokens: Sequence[int]) -> Array:
        pieces = [list(tokens[first : first + _KEY_TOKENS]) for first in range(0, len(tokens), _KEY_TOKENS)]
        vectors = key_vectors(self._encoder, self._tokenizer.decode_batch(pieces))
        return routing.unit(np.average(vectors, 0, list(map(len, pieces)))).astype(np.float32)

    def _clusters(self) -> list[routing.Cluster]:
        return [routing.Cluster(*row) for row in self._journal.clusters()]

    def _route(self, key: Array) -> routing.Cluster | None:
        return routing.cluster_to_search(key, routing.domain_of(key, self._settings.prototypes), self._clusters())

    def _chunk(self, number: int, tokens: Sequence[int], score: float, row: Array) -> Chunk:
        own = self._settings.states if tokens else replace(self._settings.states, dtype="float32")
        state: State = decode_state(row, own)
        text = self._tokenizer.decode(list(tokens))
        return Chunk(number, text, tuple(tokens), score, StateSource(self._path, own, lambda: state))


def _checked(name: str, value: Any) -> Any:
    """Checks a setting, and returns it as it is stored: "all" is 0."""
    if name == "alpha":
        if not isinstance(value, int | float) or not 1e-9 <= value <= 1:
            raise Error(f"alpha must be above 0 and at most 1, not {value!r}.")
        return float(value)
    if value == "all" and name != "clusters":
        return 0
    check_count(name, value)
    return int(value)
