"""Has a model in this process write the replies, one at a time."""

import asyncio
import threading
import warnings
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from jinja2 import TemplateError

from gramtable.answering.messages import Message
from gramtable.engines.attachment import Attachment
from gramtable.engines.sampling import Sampling, plain_messages, prompt_of, sampling_of
from gramtable.engines.writer import CHAT, USUAL_REPLY_TOKENS, Json, Refusal, Request, choice, envelope, usage
from gramtable.methods import checked_strength
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import Passage
from gramtable_schemas.errors import Error

_DRAFTS_ALONE = ("drafting", "back_off")
_CHANGING_KEYS = frozenset(("ngm", "tf_engram"))  # with these, a stored state is not what the model would read
_COMPLETION_TOKENS = 16  # OpenAI's default
_MOST_CHARACTERS_PER_TOKEN = 20  # a longer prompt is refused without being tokenized
_LEAD_TOKENS = 4  # some tokenizers drop the space at the start of what they decode


class LocalModel(Protocol):
    context: int
    special_tokens: list[str]

    def tokens_of(self, prompt: str | list[Message]) -> list[int]: ...

    def text_of(self, tokens: list[int]) -> str: ...

    def attach(self, reader: PhraseReader, methods: Collection[str] | None, strength: float) -> Attachment: ...

    def generate(
        self, prompt: list[int], most: int, sampling: Sampling, emit: Callable[[int], None], passage: Passage | None
    ) -> None:
        """Emits each new token but the one that ends the text. An exception from `emit` stops it.

        `passage` is the first in the prompt.
        """


class _Stopped(Exception):
    """The reply has reached a stop string, or its client has left."""


class _Piece(NamedTuple):
    choice_index: int
    text: str
    finish_reason: str | None = None
    tokens: int = 0  # of the whole choice, in its last piece


class LocalWriter:
    """In a chat the table only drafts, so a reply is the model's own. A completion gets the default methods.

    Any `methods` that the user chose apply to both.
    """

    def __init__(
        self, model: LocalModel, name: str, methods: Collection[str] | None = None, strength: float = 1
    ) -> None:
        self._model, self._name, self.special_tokens = model, name, model.special_tokens
        self._methods, self._strength = tuple(methods or ()), checked_strength(strength)
        self._worker = ThreadPoolExecutor(1, "gramtable-model")
        self._table: PhraseReader | None = None
        self._attachments: dict[Any, Attachment | None] = {}  # of that table, by their methods

    async def models(self) -> list[Json]:
        return [{"id": self._name, "object": "model", "created": 0, "owned_by": "gramtable"}]

    async def prepare(self) -> None:
        """Does nothing: the model's context is known."""

    def _tokens_of(self, prompt: str | list[Message]) -> list[int] | None:
        texts = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
        if sum(map(len, texts)) > _MOST_CHARACTERS_PER_TOKEN * self._model.context:
            return None
        try:
            return self._model.tokens_of(prompt)
        except (TemplateError, TypeError, ValueError) as error:
            raise Refusal(f"The model's chat template refuses these messages: {error}", param="messages") from error

    def fits(self, request: Request, messages: list[Message]) -> bool:
        tokens, context = self._tokens_of(plain_messages(messages)), self._model.context
        return bool(tokens and len(tokens) + min(request.most_tokens or USUAL_REPLY_TOKENS, context // 4) <= context)

    def attached(self, route: str, table: PhraseReader | None) -> AbstractContextManager[object]:
        """Attaches a table for one request. Each attachment is made once, because that checks the model."""
        if table is None:
            return nullcontext()
        if table is not self._table:
            self._table, self._attachments = table, {}
        if (methods := self._methods or (_DRAFTS_ALONE if route == CHAT else None)) not in self._attachments:
            try:
                self._attachments[methods] = attachment = self._model.attach(table, methods, self._strength)
                attachment.detach()
            except Error as error:
                if self._methods:
                    raise
                warnings.warn(f"The model gets the table's passages, but no drafts or phrases. {error}", stacklevel=1)
                self._attachments[methods] = None
        return known.resumed() if (known := self._attachments[methods]) else nullcontext()

    def _write(self, request: Request, prompt: list[int], sampling: Sampling, send: Callable[[_Piece], None]) -> None:
        room = self._model.context - len(prompt)
        most = min(request.most_tokens or (room if request.route == CHAT else _COMPLETION_TOKENS), room)
        passage = request.passage if _CHANGING_KEYS.isdisjoint(self._methods) else None
        send(_Piece(0, ""))
        with self.attached(request.route, request.table):
            for index in range(sampling.n):
                own = sampling if sampling.seed is None else sampling._replace(seed=sampling.seed + index)
                lead = [] if request.route == CHAT else prompt[-_LEAD_TOKENS:]
                with _choice(index, self._model, lead, most, sampling.stop, send) as emit:
                    self._model.generate(prompt, most, own, emit, passage)

    async def _pieces(self, request: Request, counts: Json) -> AsyncGenerator[_Piece]:
        """Yields the reply as the model's thread writes it, and puts its usage in `counts`."""
        sampling, prompt = sampling_of(request), await asyncio.to_thread(self._tokens_of, prompt_of(request))
        if not prompt or len(prompt) >= self._model.context:
            raise Refusal(f"The prompt does not fit the model's context of {self._model.context:,} tokens. Shorten it.")
        loop, pieces, has_left = asyncio.get_running_loop(), asyncio.Queue[_Piece | None](), threading.Event()

        def send(piece: _Piece) -> None:
            if has_left.is_set():
                raise _Stopped
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        writing, written = self._worker.submit(self._write, request, prompt, sampling, send), 0
        done = asyncio.wrap_future(writing)
        done.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while piece := await pieces.get():
                counts |= usage(len(prompt), written := written + piece.tokens)
                yield piece
            await done
        finally:
            has_left.set()
            done.cancel()

    async def reply(self, request: Request) -> Json:
        counts, texts, choices = Json(), list[str](), []
        async with aclosing(self._pieces(request, counts)) as pieces:
            async for piece in pieces:
                texts.append(piece.text)
                if piece.finish_reason:
                    choices.append(
                        choice(request.route, piece.choice_index, "".join(texts), piece.finish_reason, False)
                    )
                    texts = []
        return envelope(request.route, self._name, False) | {"choices": choices, "usage": counts}

    async def chunks(self, request: Request) -> AsyncGenerator[Json]:
        counts, own, begun = Json(), envelope(request.route, self._name, True), set[int]()
        async with aclosing(self._pieces(request, counts)) as pieces:
            async for index, text, finish_reason, _ in pieces:
                if text or finish_reason or index not in begun:
                    delta = choice(request.route, index, text, finish_reason, True)
                    if index in begun:
                        delta.get("delta", {}).pop("role", None)
                    begun.add(index)
                    yield own | {"choices": [delta]}
        if (request.body.get("stream_options") or {}).get("include_usage"):
            yield own | {"choices": [], "usage": counts}


@contextmanager
def _choice(
    index: int, model: LocalModel, lead: list[int], most: int, stops: Collection[str], send: Callable[[_Piece], None]
) -> Iterator[Callable[[int], None]]:
    """Turns a choice's tokens into text. It holds back half a character, and what may begin a stop string."""
    tokens, skipped = list[int](), len(model.text_of(lead).rstrip("\ufffd"))
    text, sent, is_cut = "", 0, False

    def emit(token: int) -> None:
        nonlocal text, sent, is_cut
        tokens.append(token)
        text = model.text_of(lead + tokens)[skipped:]
        if ends := [found for stop in stops if (found := text.find(stop, sent)) >= 0]:
            text, is_cut = text[: min(ends)], True
        if is_cut or len(tokens) == most:
            raise _Stopped
        whole = text.rstrip("\ufffd")
        safe = next(
            (at for at in range(sent, len(whole)) if any(stop.startswith(whole[at:]) for stop in stops)), len(whole)
        )
        send(_Piece(index, whole[sent:safe]))
        sent = max(sent, safe)

    with suppress(_Stopped):
        yield emit
    send(_Piece(index, text[sent:], "length" if len(tokens) == most and not is_cut else "stop", len(tokens)))
