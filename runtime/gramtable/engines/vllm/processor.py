"""The memory as vLLM's logits processor."""

import functools
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from gramtable.decoding.calibrations import added_tokens, calibrated_table, calibration_named
from gramtable.decoding.contexts import CONTEXT_TOKENS, as_contexts
from gramtable.engines.transformers.vocabulary import check_same_tokenizer
from gramtable.engines.vllm.settings import settings_in, strength_of
from gramtable.methods import Access, chosen_methods
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable.storage.reader import Resources
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_BASES: Any = (LogitsProcessor,)
# A vLLM that still has its older runner falls back to it, as on a CPU, and then accepts only that runner's class.
if find_spec("vllm.v1.sample.logits_processor"):
    from vllm.v1.sample import logits_processor as older

    _BASES += (older.LogitsProcessor,)


@functools.cache
def _open_once(path: str, dram: int | str) -> PhraseReader:
    return PhraseReader(path, Resources.parse(dram))


class VLLMLogitsProcessor(*_BASES):  # type: ignore[misc]
    """Reads each row's tokens from vLLM at every step, so requests may join, leave, move and be preempted."""

    def __init__(self, vllm_config: Any, requests: Any, _is_pin_memory: bool = False) -> None:
        settings, model = settings_in(vllm_config), vllm_config.model_config
        reader = _open_once(settings.table, settings.dram)
        check_same_tokenizer(reader, lambda: load_tokenizer(model.tokenizer), model.model, model.get_vocab_size())
        methods = chosen_methods(settings.methods or None, Access.LOGITS, bool(reader.passages))
        calibration = calibration_named(settings.model or model.model, reader)
        stops = [token for token, is_special in added_tokens(reader).items() if is_special]
        self._for_size = functools.cache(lambda size: calibrated_table(reader, calibration, size, stops, methods))
        self._for_size(model.get_vocab_size())  # now, so that no request waits for it
        self._requests, self._default_strength = requests, settings.strength
        self._strengths = np.zeros(vllm_config.scheduler_config.max_num_seqs, np.float32)  # by slot
        self._older_rows: dict[int, tuple[float, list[int], list[int]]] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        strength_of(sampling_params, 0)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._strengths[req_idx] = strength = strength_of(sampling_params, self._default_strength)
        return strength > 0

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        if ctx is None:
            self._correct(logits, *self._older_contexts(len(logits)))
        elif self._strengths[ctx.idx_mapping_np].any():
            self._correct(logits, *self._contexts(ctx))
        return logits

    def _correct(self, logits: torch.Tensor, contexts: Array, strengths: Array) -> None:
        contexts[strengths == 0] = BOUNDARY  # nothing matches there, so nothing is read
        self._for_size(logits.shape[1]).begin(contexts, prefetch=False, strengths=strengths).apply(logits)

    def _contexts(self, ctx: Any) -> tuple[Array, Array]:
        """Fetches each row's latest tokens in one copy. A draft's are not in the history, but in the rows before."""
        history, slots = self._requests.all_token_ids.gpu, ctx.expanded_idx_mapping[:, None]
        distances = torch.arange(CONTEXT_TOKENS - 1, -1, -1, device=slots.device)
        places, rows = ctx.pos[:, None] - distances, torch.arange(len(slots), device=slots.device)[:, None] - distances
        committed = history[slots, places.clamp(0, history.shape[1] - 1)]
        tokens = torch.where(distances <= ctx.expanded_local_pos[:, None], ctx.input_ids[rows.clamp_min(0)], committed)
        fetched = torch.cat([slots, tokens.masked_fill(places < 0, BOUNDARY)], dim=1).cpu().numpy()
        return fetched[:, 1:], self._strengths[fetched[:, 0]]

    # The rest is for the older runner.

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        def row(params: Any, prompt: list[int] | None, output: list[int]) -> tuple[float, list[int], list[int]]:
            return strength_of(params, self._default_strength), prompt or [], output  # vLLM goes on filling `output`

        older.process_dict_updates(self._older_rows, batch_update, row)

    def _older_contexts(self, count: int) -> tuple[Array, Array]:
        rows = [self._older_rows.get(number, (0, [], [])) for number in range(count)]
        contexts = as_contexts([prompt[-CONTEXT_TOKENS:] + output[-CONTEXT_TOKENS:] for _, prompt, output in rows])
        return contexts, np.array([strength for strength, _, _ in rows], np.float32)
