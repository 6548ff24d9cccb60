"""The fields of a request that a model in this process honours. Any other is refused by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gramtable.answering.messages import Message, text_of
from gramtable.engines.writer import CHAT, Refusal, Request

_MOST_CHOICES, _MOST_STOPS = 16, 16
_READ_ELSEWHERE = ("model", "messages", "prompt", "stream", "stream_options", "max_tokens", "max_completion_tokens")
_IDLE = ("user", "metadata", "parallel_tool_calls", "safety_identifier", "prompt_cache_key")  # they change no reply
_AS_IF_ABSENT: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs", "echo", "store"), (0,)),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "logit_bias": ({},),
    "best_of": (1,),
    "suffix": ("",),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}


class Sampling(NamedTuple):
    temperature: float = 0
    top_p: float = 1
    top_k: int = 0
    seed: int | None = None
    n: int = 1
    stop: tuple[str, ...] = ()


def _number(least: float, most: float, kinds: tuple[type, ...] = (int, float)) -> tuple[str, Callable[[Any], bool]]:
    what = f"a {'' if float in kinds else 'whole '}number from {least:,} to {most:,}"
    return what, lambda value: type(value) in kinds and least <= value <= most


_RULES = {
    "temperature": _number(0, 2),
    "top_p": _number(0, 1),
    "top_k": _number(0, 1 << 20, (int,)),
    "seed": _number(-(1 << 63), (1 << 63) - 1, (int,)),
    "n": _number(1, _MOST_CHOICES, (int,)),
    "stop": (
        f"some text, or a list of up to {_MOST_STOPS} texts",
        lambda value: isinstance(value, list) and len(value) <= _MOST_STOPS and all(type(own) is str for own in value),
    ),
}


def sampling_of(request: Request) -> Sampling:
    given: dict[str, Any] = {}
    for name, value in request.body.items():
        is_off = value is None or (name == "logprobs" and value is False) or value in _AS_IF_ABSENT.get(name, ())
        if is_off or name in (*_READ_ELSEWHERE, *_IDLE):
            continue
        if name not in _RULES:
            raise _unsupported(name)
        given[name] = value = [value] if name == "stop" and isinstance(value, str) else value
        if not _RULES[name][1](value):
            raise Refusal(f"{name} must be {_RULES[name][0]}.", param=name)
    given["stop"] = tuple(filter(None, given.get("stop", ())))
    return Sampling(**given)


def prompt_of(request: Request) -> str | list[Message]:
    """Returns a completion's text, or a chat's messages as templates know them."""
    if request.route == CHAT:
        return plain_messages(request.body["messages"])
    prompt = request.body.get("prompt")
    prompt = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
    if not isinstance(prompt, str) or not prompt:
        raise Refusal("prompt must be one text that is not empty.", param="prompt")
    return prompt


def plain_messages(messages: list[Message]) -> list[Message]:
    for parts in (message["content"] for message in messages if isinstance(message.get("content"), list)):
        if other := next((part["type"] for part in parts if part["type"] != "text"), None):
            raise _unsupported(f"content of the type {other}", "messages")
    roles = {"developer": "system"}
    return [{**own, "role": roles.get(own["role"], own["role"]), "content": text_of(own)} for own in messages]


def _unsupported(what: str, param: str | None = None) -> Refusal:
    remedy = "For that, serve the model with vLLM, llama-server or Ollama, and give gramtable its URL as --upstream."
    return Refusal(f"A model that gramtable runs itself does not support {what}. {remedy}", param=param or what)
