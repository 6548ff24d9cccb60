"""Lets transformers' assisted decoding check the table's drafts."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from transformers import DynamicCache
from transformers.generation.candidate_generator import CandidateGenerator

from gramtable.decoding.contexts import CONTEXT_TOKENS
from gramtable.decoding.drafter import MOST_DRAFTED, draft
from gramtable.decoding.step import Method
from gramtable.engines.transformers.architecture import overridden
from gramtable.engines.transformers.hooks import Hooks
from gramtable.engines.transformers.setup import Setup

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


class _Drafter(CandidateGenerator):  # type: ignore[misc]
    num_drafting_tokens = MOST_DRAFTED

    def __init__(self, draft: Callable[[list[int], int, float], list[int]], max_length: int) -> None:
        self._draft, self._max_length = draft, max_length

    def get_candidates(self, input_ids: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        room = self._max_length - input_ids.shape[1] - 1
        cost = _EXTRA_COST_ON_CPU if input_ids.is_cpu else _EXTRA_COST
        drafted = self._draft(input_ids[0, -CONTEXT_TOKENS:].tolist(), min(room, MOST_DRAFTED), cost)
        return torch.cat([input_ids, input_ids.new_tensor([drafted])], dim=1), None

    def update_candidate_strategy(self, *_: Any) -> None:
        """Does nothing: each draft stands on its own confidence."""


class Drafting(Method):
    """Takes the place of transformers' prompt lookup, because there is no public way to bring a drafter."""

    reads_table = False

    def __init__(self, setup: Setup) -> None:
        self._model, self._call = setup.model, threading.local()
        self._draft = functools.partial(draft, setup.memory, is_corrected="continuations" in setup.settings)

    def hook_into(self, hooks: Hooks) -> None:
        model, call = self._model, self._call
        bare_generate, bare_drafter = model.generate, model._get_candidate_generator

        @functools.wraps(bare_generate)
        def generate(*args: Any, **kwargs: Any) -> Any:
            call.drafts = _can_draft(model, args, kwargs)
            return bare_generate(*args, **kwargs | ({"prompt_lookup_num_tokens": MOST_DRAFTED} if call.drafts else {}))

        def drafter(**kwargs: Any) -> Any:
            is_ours = getattr(call, "drafts", False)
            return _Drafter(self._draft, kwargs["generation_config"].max_length) if is_ours else bare_drafter(**kwargs)

        hooks.enter(overridden(model, generate=generate, _get_candidate_generator=drafter))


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
