"""The table proposes the next few tokens, and transformers' assisted decoding checks them in one step."""

import functools
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.generation.candidate_generator import CandidateGenerator

from gramtable.decoding.context import CONTEXT_TOKENS, trust_in
from gramtable.decoding.evidence import expert_ids, gather_evidence
from gramtable.decoding.memory import Memory
from gramtable.engines.transformers.architecture import overridden
from gramtable_schemas.arrays import Array

MOST_DRAFTED = 7
# The model accepts a token about as often as the table's estimate to this power.
_EXPONENT, _EXPONENT_WITH_MEMORY = 1.15, 0.6
_LEAST_CHANCE = 0.05
# What a step of several tokens costs beyond a step of one. The first is measured, and the second is a cautious guess.
_EXTRA_COST_ON_CPU, _EXTRA_COST = 0.9, 0.3
# What assisted decoding lacks, does in its own way, or would overshoot, and the values that mean it is not asked for.
_PLAIN = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "use_cache": True,
    "cache_implementation": "dynamic",
    "use_mtp": False,
} | dict.fromkeys(
    (
        *("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "custom_generate"),
        *("cache", "stop_strings", "stopping_criteria", "logits_processor", "guidance_scale", "prefill_chunk_size"),
        *("past_key_values", "prefix_allowed_tokens_fn", "watermarking_config"),
    )
)


def draft(memory: Memory, history: Array, most: int, least_gain: float) -> list[int]:
    """The table's likeliest tokens, or none unless `least_gain` of them are expected to be accepted."""
    index, exponent = memory.reader.index, _EXPONENT_WITH_MEMORY if memory.corrector else _EXPONENT
    chance = 1.0 if memory.affinity is None else float(trust_in(history[None], memory.affinity)[0])
    drafted, expected = list[int](), 0.0
    while len(drafted) < most and expected + chance * (most - len(drafted)) >= least_gain:
        recent = np.append(history, drafted)[-index.longest :].astype(np.int64)
        experts = expert_ids(index.matches(recent, np.array([len(recent) - 1])), index.max_order)
        evidence = gather_evidence(memory.reader, experts, memory.frequencies)
        chance *= evidence.estimates.max(initial=0) ** exponent
        if chance < _LEAST_CHANCE:
            break
        drafted.append(int(evidence.tokens[evidence.estimates.argmax()]))
        expected += chance
    return drafted if expected >= least_gain else []


class _Drafter(CandidateGenerator):  # type: ignore[misc]
    num_drafting_tokens = MOST_DRAFTED

    def __init__(self, memory: Memory, max_length: int) -> None:
        self._memory, self._max_length = memory, max_length

    def get_candidates(self, input_ids: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        room = self._max_length - input_ids.shape[1] - 1
        cost = _EXTRA_COST_ON_CPU if input_ids.is_cpu else _EXTRA_COST
        drafted = draft(self._memory, input_ids[0, -CONTEXT_TOKENS:].cpu().numpy(), min(room, MOST_DRAFTED), cost)
        return torch.cat([input_ids, input_ids.new_tensor([drafted])], dim=1), None

    def update_candidate_strategy(self, *_: Any) -> None:
        """Each draft stands on its own confidence."""


def drafting(model: Any, memory: Memory) -> AbstractContextManager[None]:
    """transformers has no public way to bring a drafter, so this takes the place of its prompt lookup."""
    bare_generate, bare_drafter, call = model.generate, model._get_candidate_generator, threading.local()

    @functools.wraps(bare_generate)
    def generate(*args: Any, **kwargs: Any) -> Any:
        call.drafts = _can_draft(model, args, kwargs)
        return bare_generate(*args, **kwargs | ({"prompt_lookup_num_tokens": MOST_DRAFTED} if call.drafts else {}))

    def drafter(**kwargs: Any) -> Any:
        is_ours = getattr(call, "drafts", False)
        return _Drafter(memory, kwargs["generation_config"].max_length) if is_ours else bare_drafter(**kwargs)

    return overridden(model, generate=generate, _get_candidate_generator=drafter)


def _can_draft(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    prompt = args[0] if args else kwargs.get("input_ids", kwargs.get("inputs"))
    if len(args) > 1 or not isinstance(prompt, torch.Tensor) or len(prompt) != 1:
        return False
    if not model._supports_default_dynamic_cache() or any(DynamicCache(config=model.config).is_linear):
        return False  # a recurrent state may not take several tokens at once
    configs = (kwargs.get("generation_config"), model.generation_config)

    def asked(name: str) -> Any:
        values = [kwargs.get(name), *(getattr(config, name, None) for config in configs)]
        return next((value for value in values if value is not None), None)

    return all(asked(name) in (None, plain) for name, plain in _PLAIN.items())
