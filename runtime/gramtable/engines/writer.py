"""What the server asks of whatever writes the reply. Requests, replies and chunks have OpenAI's shapes."""

import time
import uuid
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Protocol

from gramtable.answering.messages import Message
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import Passage
from gramtable_schemas.errors import Error

Json = dict[str, Any]

CHAT, COMPLETIONS = "chat/completions", "completions"
USUAL_REPLY_TOKENS = 256  # the room that passages leave for a reply whose length was not given


class Refusal(Error):
    """A request can't be served. `status` is HTTP's, and `param` names the field that is at fault."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


@dataclass(frozen=True)
class Request:
    route: str
    body: Json
    table: PhraseReader | None  # None where the request has turned it off
    passage: Passage | None = None  # the best of those in its messages

    @property
    def most_tokens(self) -> int | None:
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens")


class Writer(Protocol):
    special_tokens: list[str]

    async def models(self) -> list[Json]: ...

    async def prepare(self) -> None:
        """Learns what `fits` needs."""

    def fits(self, request: Request, messages: list[Message]) -> bool:
        """Tells whether the model's context has room for these messages in the request's place, and for the reply."""

    async def reply(self, request: Request) -> Json: ...

    def chunks(self, request: Request) -> AsyncGenerator[Json]:
        """Streams the reply. Closing the generator stops the model."""


def envelope(route: str, model: str, is_chunk: bool) -> Json:
    kind, prefix = (
        ("chat.completion" + ".chunk" * is_chunk, "chatcmpl") if route == CHAT else ("text_completion", "cmpl")
    )
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def choice(route: str, index: int, text: str, finish_reason: str | None, is_chunk: bool) -> Json:
    message = {"delta" if is_chunk else "message": {"role": "assistant", "content": text}}
    return {
        "index": index,
        **(message if route == CHAT else {"text": text}),
        "logprobs": None,
        "finish_reason": finish_reason,
    }


def usage(prompt_tokens: int, completion_tokens: int) -> Json:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}
