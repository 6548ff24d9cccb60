"""A GGUF, as the server runs it."""

import argparse
import inspect
import json
import random
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import llama_cpp
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from gramtable.answering.messages import Message
from gramtable.engines.attachment import Attachment
from gramtable.engines.llama_cpp.attach import attach_to_llama
from gramtable.engines.sampling import Sampling
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.loading import load_pretrained
from gramtable_schemas.errors import Error

_DEFAULTS = {"n_ctx": 4096, "verbose": False}
_SEEDS = (1 << 32) - 1  # llama.cpp takes the highest for "any"


def load_llama(path: str, device: str, options: Sequence[str]) -> Any:
    """Loads a GGUF. `options` are arguments of `llama_cpp.Llama`, as flags."""
    if not Path(path).is_file():
        raise Error(f"llama.cpp serves a GGUF file, and '{path}' is no file. Give its path as --model.")
    kind, _, number = device.partition(":")
    if kind not in ("auto", "cpu") and not llama_cpp.llama_supports_gpu_offload():
        raise Error(f"This llama-cpp-python was built for the CPU alone, so it can't use '{device}'.")
    placing = {"n_gpu_layers": 0 if kind == "cpu" else -1}
    placing |= {"split_mode": llama_cpp.LLAMA_SPLIT_MODE_NONE, "main_gpu": int(number)} if number.isdecimal() else {}
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
    for name in inspect.signature(llama_cpp.Llama).parameters.keys() - {"kwargs", "chat_format"}:
        parser.add_argument(f"--{name}", type=_value)
    given, unknown = parser.parse_known_args(options)
    if unknown:
        raise Error(f"llama_cpp.Llama has no option {unknown[0].partition('=')[0]}. See gramtable serve --help.")
    return load_pretrained(llama_cpp.Llama, path, "GGUF", **_DEFAULTS | placing | vars(given))


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


class LlamaModel:
    def __init__(self, llama: Any) -> None:
        self._llama, self.context, vocab = llama, llama.n_ctx(), llama._model.vocab
        special = (token for token in range(llama.n_vocab()) if llama_cpp.llama_vocab_is_control(vocab, token))
        self.special_tokens = [text for text in map(self._spelling, special) if len(text) > 1]
        template, ends = llama.metadata.get("tokenizer.chat_template"), (llama.token_eos(), llama.token_bos())
        self._formatter = template and Jinja2ChatFormatter(template, *map(self._spelling, ends))

    def _spelling(self, token: int) -> str:
        return str(self._llama._model.token_get_text(token)) if token >= 0 else ""

    def tokens_of(self, prompt: str | list[Message]) -> list[int]:
        if isinstance(prompt, str):
            return list(self._llama.tokenize(prompt.encode(), special=True))
        if not self._formatter:
            raise Error("This GGUF has no chat template. Give an instruct model as --model.")
        return list(self._llama.tokenize(self._formatter(messages=prompt).prompt.encode(), add_bos=False, special=True))

    def text_of(self, tokens: list[int]) -> str:
        return str(self._llama.detokenize(tokens).decode(errors="replace"))

    def attach(self, reader: PhraseReader, methods: Collection[str] | None, strength: float) -> Attachment:
        return attach_to_llama(self._llama, reader, methods, strength)

    def generate(
        self, prompt: list[int], most: int, sampling: Sampling, emit: Callable[[int], None], passage: object
    ) -> None:
        """Reads each passage, because llama.cpp's saved states are tied to its build."""
        self._llama.set_seed(random.randrange(_SEEDS) if sampling.seed is None else sampling.seed % _SEEDS)
        options = {"temp": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k, "min_p": 0}
        with closing(self._llama.generate(prompt, repeat_penalty=1, **options)) as tokens:
            for token, _ in zip(tokens, range(most), strict=False):
                if llama_cpp.llama_vocab_is_eog(self._llama._model.vocab, token):
                    return
                emit(token)
