"""One forward pass's lookups. Each is done when first needed, or earlier if the attachment asks for that."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch

from gramtable.decoding.context import CONTEXT_TOKENS, contexts_of, trust_in
from gramtable.decoding.evidence import Evidence, evidence_of, expert_ids, match_slots
from gramtable.decoding.memory import Memory
from gramtable.phrases.index import longest_of
from gramtable.storage.device import Wanted, decode_rows
from gramtable.storage.stores import Location
from gramtable_schemas.arrays import Array
from gramtable_schemas.continuations import decode_continuations
from gramtable_schemas.keys import BOUNDARY


class Positions(NamedTuple):
    tokens: Array  # [batch, all so far]
    new: int  # of each row
    kept: Array  # the new positions that get logits, numbered row by row
    ages: Array | None  # for each new position, how many tokens of its document come before it


class _Request(NamedTuple):
    experts: Array
    continuations: Location
    slots: Array  # [positions, lengths]
    longest_slots: Array
    vectors: Wanted | None


class Step:
    def __init__(self, memory: Memory, positions: Positions, everywhere: bool = False) -> None:
        """An inner layer needs vectors `everywhere`, and the head only where it gives logits."""
        self.memory, self.positions = memory, positions
        self.reader, (tokens, new, kept, ages) = memory.reader, positions
        numbers = np.arange(len(tokens) * new) if everywhere else kept
        self._kept = kept if everywhere else slice(None)
        self._ages = None if ages is None else ages[numbers]
        # Each row gets the same length of history, with a boundary at its start.
        recent = tokens[:, -(new + CONTEXT_TOKENS - 1) :]
        stream = np.full((len(tokens), new + CONTEXT_TOKENS), BOUNDARY)
        stream[:, -recent.shape[1] :] = recent
        self._stream, self._ends = stream.reshape(-1), numbers + (numbers // new + 1) * CONTEXT_TOKENS
        self._probe = self.reader.index.narrowed(self.reader.index.probe(self._stream, self._ends), memory.depths)
        # cached_property would hold one lock for all threads.
        self._request: _Request | None = None
        self._evidence: Evidence | None = None
        self._context: tuple[Array, Array] | None = None
        self._rows: tuple[torch.Tensor, list[int]] | None = None

    def prefetch_index(self) -> None:
        self.reader.tiers.disk.touch(self.reader.index.cold_places(self._probe))

    def prefetch_rows(self) -> None:
        self._ask(self.reader.tiers.prefetch)

    def _ask(self, submit: Callable[[list[int]], None]) -> _Request:
        """Looks the phrases up, and starts all their reads in one submission."""
        if self._request:
            return self._request
        memory, reader = self.memory, self.reader
        matches, memory.depths = reader.index.resolve(self._probe)
        if self._ages is not None:
            matches[np.arange(matches.shape[1]) > self._ages[:, None]] = -1
        experts = memory.view.experts(expert_ids(matches[self._kept], reader.index.max_order))
        continuations = reader.continuation_store.locate(experts[experts >= 0])
        slots, longest, vectors = matches, matches, None
        if tier := memory.device_tier:
            slots = memory.view.slots(match_slots(reader, matches))
            longest = longest_of(slots)
            vectors = tier.locate(sorted(set((slots if memory.methods.weighs else longest).ravel().tolist()) - {-1}))
        submit((vectors.location.blocks if vectors else []) + (continuations.blocks if memory.corrector else []))
        self._request = _Request(experts, continuations, slots, longest, vectors)
        return self._request

    def evidence(self) -> Evidence:
        if self._evidence:
            return self._evidence
        request = self._ask(self.reader.tiers.gather)
        records = self.reader.continuation_store.fetch(request.continuations, self.reader.tiers)
        self._evidence = evidence_of(request.experts, decode_continuations(records), self.memory.frequencies)
        return self._evidence

    def _contexts_and_trust(self) -> tuple[Array, Array]:
        if self._context is None:
            contexts, affinity = contexts_of(self._stream, self._ends, self._ages), self.memory.affinity
            trust = np.ones(len(contexts), np.float32) if affinity is None else trust_in(contexts, affinity)
            self._context = contexts, trust
        return self._context

    def mapped_vectors(self, affine: torch.Tensor, weighted: bool = False) -> torch.Tensor | None:
        """Each position's vector times `affine`, whose last row is a constant, and times the trust. None if no position
        has one. The arithmetic is done by position, so that it is the same whichever tier a row came from."""
        tier, row_format = self.memory.device_tier, self.reader.manifest.rows
        request = self._ask(self.reader.tiers.gather)
        if not (tier and row_format and request.vectors and request.vectors.rows):
            return None
        rows, order = self._rows = self._rows or tier.gather(request.vectors)
        places = dict(zip(order, range(len(order)), strict=True))

        def vectors_in(slots: Array) -> torch.Tensor:
            chosen = tier.upload(np.array([places.get(slot, 0) for slot in slots.tolist()]))
            return decode_rows(rows.index_select(0, chosen), row_format)

        if weighted:
            lengths = (request.slots >= 0) * np.arange(1, request.slots.shape[1] + 1)
            shares = tier.upload((lengths / np.maximum(lengths.sum(1, keepdims=True), 1)).astype(np.float32))
            vectors = torch.stack([shares[:, [n]] * vectors_in(slots) for n, slots in enumerate(request.slots.T)]).sum(
                0
            )
        else:
            vectors = vectors_in(request.longest_slots)
        scales = tier.upload((self._contexts_and_trust()[1] * (request.longest_slots >= 0))[:, None])
        return torch.addmm(affine[-1], vectors, affine[:-1]).mul_(scales)

    def add_vectors(self, hidden: torch.Tensor, at_head: bool) -> torch.Tensor:
        projection = self.memory.projection
        if projection is None or (correction := self.mapped_vectors(projection)) is None:
            return hidden
        return hidden + (correction[self._kept] if at_head else correction).to(hidden).view_as(hidden)

    def add_continuations(self, logits: torch.Tensor) -> torch.Tensor:
        """In place, if they are float32: for a batch, a copy would cost more than all the rest."""
        if (corrector := self.memory.corrector) is None:
            return logits
        rows = logits.reshape(-1, logits.shape[-1]).to(corrector.bias).contiguous()
        contexts, trust = self._contexts_and_trust()
        kind = rows.device.type
        with torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext():
            corrector.apply(rows, self.evidence(), contexts[self._kept], trust[self._kept])
        return rows.to(logits).view_as(logits)
