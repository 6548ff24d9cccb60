"""Lets transformers' assisted decoding check the table's drafts."""

import functools
import threading
import time
from typing import Any

import torch
from transformers import DynamicCache
from transformers.generation.candidate_generator import CandidateGenerator

from gramtable.decoding.drafter import MOST_DRAFTED, Drafter, Drafts
from gramtable.decoding.pacing import Pacer
from gramtable.decoding.step import CalibratedTable, Method
from gramtable.engines.attachment import overridden
from gramtable.engines.transformers.architecture import device_of
from gramtable.engines.transformers.hooks import Hooks
from gramtable.engines.transformers.setup import Setup
from gramtable.states.attention import PrefixCache

# Estimates of what a draft adds to a step, and of what each of its tokens adds.
_COST, _COST_ON_CPU, _MOST_COST_ON_CPU = (0.1, 0.005), (0.15, 0.06), (0.5, 0.06)
# What assisted decoding lacks, does in its own way, or would overshoot, and the values that mean it is not asked for.
_PLAIN = {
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


class _Candidates(CandidateGenerator):  # type: ignore[misc]
    """Gives no logits with its tokens, so transformers samples each position from the model and keeps what agrees."""

    num_drafting_tokens = MOST_DRAFTED

    def __init__(self, drafter: Drafter, pacer: Pacer, max_length: int, is_timed: bool) -> None:
        self._drafts, self._pacer = Drafts(drafter, pacer), pacer
        self._max_length, self._is_timed = max_length, is_timed
        self._steps, self._drafted, self._started = 0, 0, 0.0

    def get_candidates(self, input_ids: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        tokens = input_ids[0].cpu().numpy()
        if self._is_timed and self._steps > 1:  # the first has read the prompt
            self._pacer.record(self._drafted, time.perf_counter() - self._started)
        drafted = self._drafts(tokens, self._max_length - len(tokens) - 1)
        self._steps, self._drafted, self._started = self._steps + 1, len(drafted), time.perf_counter()
        return torch.cat([input_ids, input_ids.new_tensor([drafted])], dim=1) if drafted else input_ids, None

    def update_candidate_strategy(self, *_: Any) -> None:
        """Does nothing: the next call's tokens tell how the draft fared."""


class _TokenByToken:
    """Feeds a streamer as undrafted decoding does: the prompt, and then one token at a time."""

    def __init__(self, streamer: Any) -> None:
        self._streamer, self._has_prompt, self.end = streamer, False, streamer.end

    def put(self, tokens: torch.Tensor) -> None:
        for some in tokens.reshape(-1, 1) if self._has_prompt else [tokens]:
            self._streamer.put(some)
        self._has_prompt = True


class Drafting(Method):
    """Takes the place of transformers' prompt lookup, because there is no public way to bring a drafter."""

    reads_table = False

    def __init__(self, setup: Setup, table: CalibratedTable) -> None:
        self._model, self._table, self._call = setup.model, table, threading.local()
        self._is_on_cpu = device_of(setup.model).type == "cpu"
        self._pacer = Pacer(*_COST_ON_CPU if self._is_on_cpu else _COST)

    def hook_into(self, hooks: Hooks) -> None:
        model, call, drafter = self._model, self._call, Drafter(self._table)
        bare_generate, bare_candidates = model.generate, model._get_candidate_generator
        bare_inputs = model.prepare_inputs_for_generation

        @functools.wraps(bare_generate)
        def generate(*args: Any, **kwargs: Any) -> Any:
            call.drafts = _can_draft(model, args, kwargs)
            if call.drafts:
                kwargs["prompt_lookup_num_tokens"] = MOST_DRAFTED
                kwargs["streamer"] = None if kwargs.get("streamer") is None else _TokenByToken(kwargs["streamer"])
            return bare_generate(*args, **kwargs)

        def candidates(**kwargs: Any) -> Any:
            if not getattr(call, "drafts", False):
                return bare_candidates(**kwargs)
            config = kwargs["generation_config"]
            if not config.do_sample:
                return _Candidates(drafter, self._pacer, config.max_length, is_timed=True)
            # A draft's length decides which random numbers are drawn, so timing it would undo the caller's seed.
            pacer = Pacer(*_MOST_COST_ON_CPU if self._is_on_cpu else _COST)
            return _Candidates(drafter, pacer, config.max_length, is_timed=False)

        @functools.wraps(bare_inputs)
        def inputs(input_ids: torch.Tensor, **kwargs: Any) -> Any:
            """Assisted decoding takes its cache to be empty at first, and would feed it the whole prompt."""
            if isinstance(cache := kwargs.get("cache"), PrefixCache) and not kwargs.get("next_sequence_length"):
                kwargs["next_sequence_length"] = input_ids.shape[1] - cache.get_seq_length()
            return bare_inputs(input_ids, **kwargs)

        hooks.enter(
            overridden(
                model, generate=generate, _get_candidate_generator=candidates, prepare_inputs_for_generation=inputs
            )
        )


def _can_draft(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    prompt = args[0] if args else kwargs.get("input_ids", kwargs.get("inputs"))
    if len(args) > 1 or not isinstance(prompt, torch.Tensor) or len(prompt) != 1:
        return False
    if model.device.type == "meta":  # its first weights are offloaded, and transformers would move the draft there
        return False
    if not model._supports_default_dynamic_cache() or any(DynamicCache(config=model.config).is_linear):
        return False  # a recurrent state may not take several tokens at once
    configs = (kwargs.get("generation_config"), model.generation_config)

    def asked(name: str) -> Any:
        values = [kwargs.get(name), *(getattr(config, name, None) for config in configs)]
        return next((value for value in values if not isinstance(value, PrefixCache | None)), None)

    return all(asked(name) in (None, plain) for name, plain in _PLAIN.items())
