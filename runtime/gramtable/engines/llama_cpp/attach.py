"""Puts a table into each batch that a `Llama` decodes, and gives it a drafter."""

import ctypes
import functools
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import llama_cpp
import numpy as np

from gramtable.decoding.calibrations import calibrated_table, how_to_calibrate, warn_uncalibrated
from gramtable.decoding.contexts import contexts_at
from gramtable.decoding.drafter import MOST_DRAFTED, Drafter, Drafts
from gramtable.decoding.pacing import Pacer
from gramtable.decoding.step import CalibratedTable
from gramtable.engines.attachment import Attachment, overridden
from gramtable.engines.llama_cpp.identity import calibration_for, check_vocabulary
from gramtable.methods import Access, as_list, chosen_methods
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

_COST, _COST_ON_CPU = (0.1, 0.02), (0, 0.25)  # estimates of what a draft adds to a step, and each of its tokens


def attach_to_llama(
    llama: Any, reader: PhraseReader, methods: Any, strength: float, prefetch: Any = "known"
) -> Attachment:
    """Does what `gramtable.attach` does."""
    names = chosen_methods(methods, Access.DRAFTS, bool(reader.passages))
    if any(kind not in ("known", "none") for kind in as_list(prefetch)):
        raise Error(f"With llama.cpp, prefetch is 'known' or None, not {prefetch!r}.")
    if llama.context_params.embeddings:
        raise Error("This Llama was loaded for embeddings. Load it with embedding=False to attach a table.")
    check_vocabulary(llama, reader)
    calibration = calibration_for(llama, reader.generation.calibrations())
    if calibration is None and "continuations" in names:
        warn_uncalibrated(reader, f"the source of {llama.model_path}", how_to_calibrate(reader, "THAT_MODEL"))
    size = llama.n_vocab()
    stops = [token for token in range(size) if llama_cpp.llama_vocab_is_eog(llama._model.vocab, token)]
    table = calibrated_table(reader, calibration, size, stops, names, strength)
    can_roll_back = not (llama._is_recurrent or llama._is_hybrid)
    drafter = Drafter(table) if "drafting" in names and can_roll_back else None
    return _LlamaAttachment(llama, table, drafter, "known" in as_list(prefetch))


@functools.lru_cache(MOST_DRAFTED)
def _logits_at(address: int, rows: int, size: int) -> Array:
    """Views llama.cpp's buffer. Making a view takes a tenth as long as the rest of a step."""
    return np.ctypeslib.as_array((ctypes.c_float * size * rows).from_address(address))


class _LlamaAttachment(Attachment):
    """Corrects llama.cpp's own buffer of logits, so that its samplers, grammars and log-probabilities all see them.

    A logits processor would come too late to hide reads, and would be shown a draft's unchecked tokens.
    """

    def __init__(self, llama: Any, table: CalibratedTable, drafter: Drafter | None, prefetch: bool) -> None:
        self._table, self._drafter, self._prefetch = table, drafter, prefetch
        is_offloaded = llama_cpp.llama_supports_gpu_offload() and llama.model_params.n_gpu_layers
        self._pacer = Pacer(*_COST if is_offloaded else _COST_ON_CPU)
        self._drafted = 0  # tokens at the end of the next batch
        super().__init__(llama)

    def _install(self, changes: ExitStack) -> None:
        llama = self._model
        changes.enter_context(overridden(llama._ctx, decode=functools.partial(self._decode, llama._ctx.decode)))
        if self._drafter:
            generate = functools.partial(self._generate, self._drafter, llama.generate)
            changes.enter_context(overridden(llama, generate=generate, draft_model=None))
        self._forget_logits()
        changes.callback(self._forget_logits)

    def _forget_logits(self) -> None:
        """Keeps a repeated prompt from being answered with the logits of before the change."""
        self._model._requires_eval = True

    def _decode(self, decode: Callable[[Any], None], batch: Any) -> None:
        size, drafted, started = batch.batch.n_tokens, self._drafted, time.perf_counter()
        self._drafted = 0
        # Not by `logits_all`, which would also compute and keep logits for the whole prompt.
        for place in range(max(0, size - 1 - drafted), size - 1):
            batch.batch.logits[place] = True
        self._decode_and_correct(decode, batch)
        if self._drafter and size == 1 + drafted:
            self._pacer.record(drafted, time.perf_counter() - started)

    def _decode_and_correct(self, decode: Callable[[Any], None], batch: Any) -> None:
        llama, own = self._model, batch.batch
        size = own.n_tokens
        if not self._table.methods or llama.n_tokens + size > len(llama.input_ids):  # past the context, it refuses
            return decode(batch)
        tokens, first = llama.input_ids, llama.n_tokens
        tokens[first : first + size] = own.token[:size]  # as `eval` is about to
        contexts = (
            tokens[None, : first + 1] if size == 1 else contexts_at(tokens, first + np.flatnonzero(own.logits[:size]))
        )
        step = self._table.begin(contexts, prefetch=self._prefetch)
        decode(batch)
        address = ctypes.addressof(llama._ctx.get_logits().contents)
        return step.apply(_logits_at(address, len(contexts), self._table.vocab_size))

    def _generate(self, drafter: Drafter, generate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Drafts unless the caller has processors, which would be shown a draft's unchecked tokens.

        Criteria, which every chat has, see only checked tokens. But under `logits_all` they would see other logits.
        """
        reads_logits = options.get("logits_processor") or (options.get("stopping_criteria") and self._model._logits_all)
        is_plain = len(args) < 2 and not reads_logits
        self._model.draft_model = functools.partial(self._draft, Drafts(drafter, self._pacer)) if is_plain else None
        return generate(*args, **options)

    def _draft(self, draft: Drafts, tokens: Array) -> Array:
        llama = self._model
        drafted = draft(tokens, min(llama.n_ctx(), llama.n_tokens + llama.n_batch) - len(tokens))
        self._drafted = len(drafted)
        return np.array(drafted, np.intc)
