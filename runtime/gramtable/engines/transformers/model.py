"""A Hugging Face model, as the server runs it."""

import threading
from collections.abc import Callable, Collection
from typing import Any

import torch

from gramtable.answering.messages import Message
from gramtable.engines.attachment import Attachment
from gramtable.engines.sampling import Sampling
from gramtable.engines.transformers.architecture import stop_tokens_of
from gramtable.engines.transformers.attach import attach_to_model
from gramtable.engines.transformers.states import PassageStates
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.loading import auto_tokenizer
from gramtable.pretrained.models import check_chat_template, context_length
from gramtable.pretrained.tokenizer import special_texts
from gramtable.retrieval.passages import Passage

_LONGEST_CONTEXT = 1 << 20
_GREEDY_TEMPERATURE = 1e-5  # dividing by less would overflow


class _Streamer:
    def __init__(self, emit: Callable[[int], None], stops: list[int]) -> None:
        self._emit, self._stops, self._has_prompt = emit, stops, False

    def put(self, tokens: torch.Tensor) -> None:
        for token in tokens.reshape(-1).tolist() if self._has_prompt else ():
            if token not in self._stops:
                self._emit(token)
        self._has_prompt = True

    def end(self) -> None:
        """Does nothing: `generate` returns."""


class TransformersModel:
    def __init__(self, model: Any, state_cache: int = 0) -> None:
        self._states = PassageStates(model, state_cache)
        self.model, self.context, self._lock = model, context_length(model, _LONGEST_CONTEXT), threading.Lock()
        self._tokenizer = auto_tokenizer(model.name_or_path)
        self.special_tokens = special_texts(self._tokenizer.added_tokens_decoder)

    def tokens_of(self, prompt: str | list[Message]) -> list[int]:
        is_text = isinstance(prompt, str)
        if not is_text:
            check_chat_template(self._tokenizer)
            prompt = self._tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
        with self._lock:  # a tokenizer serves one thread at a time
            return list(self._tokenizer(prompt, add_special_tokens=is_text, verbose=False)["input_ids"])

    def text_of(self, tokens: list[int]) -> str:
        with self._lock:
            return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def attach(self, reader: PhraseReader, methods: Collection[str] | None, strength: float) -> Attachment:
        """Also turns to the table's stored states, if it can use them."""
        self._states.follow(reader)
        return attach_to_model(self.model, reader, methods, strength)

    def generate(
        self, prompt: list[int], most: int, sampling: Sampling, emit: Callable[[int], None], passage: Passage | None
    ) -> None:
        options: dict[str, Any] = {"do_sample": sampling.temperature > _GREEDY_TEMPERATURE and sampling.top_p > 0}
        if options["do_sample"]:
            options |= {"temperature": float(sampling.temperature), "top_p": sampling.top_p, "top_k": sampling.top_k}
            torch.manual_seed(torch.seed() if sampling.seed is None else sampling.seed)
        ids, streamer = torch.tensor([prompt], device=self.model.device), _Streamer(emit, stop_tokens_of(self.model))
        options |= {"attention_mask": torch.ones_like(ids), "max_new_tokens": most, "streamer": streamer}
        with self._states.starting(prompt, passage) as cache:
            options |= {"cache": cache, "use_cache": True, "cache_implementation": None} if cache else {}
            self.model.generate(ids, **options)
