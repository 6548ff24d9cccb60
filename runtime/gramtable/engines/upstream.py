"""Has any OpenAI-compatible server write the reply."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

import httpx2

from gramtable.answering.messages import Message, text_of
from gramtable.engines.writer import USUAL_REPLY_TOKENS, Json, Refusal, Request
from gramtable_schemas.errors import Error

_TIMEOUT = httpx2.Timeout(600, connect=3)
_TEMPLATE_TOKENS, _BYTES_PER_TOKEN = 48, 3  # fewer than most text has, since the tokenizer is not here
_SHOWN_CHARACTERS = 500


class Upstream:
    """Passes every field on, and none of the client's headers. `model` replaces the name that a client gives."""

    def __init__(
        self, url: str, key: str | None, model: str | None, name: str | None = None, socket: str | None = None
    ) -> None:
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
            raise Error("--upstream must be a URL such as http://127.0.0.1:8080/v1, and hold no credentials.")
        if key and not (key.isascii() and key.isprintable()):
            raise Error("The upstream's key has a character that no header can hold.")
        self._model, self._name, self._key, self._listed = model, name, key, list[Json]()
        self.special_tokens, self._has_asked = list[str](), False
        self._client = httpx2.AsyncClient(
            base_url=address.copy_with(path="/v1") if address.path == "/" else address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=_TIMEOUT,
            # A kept connection that the server has just closed would fail a request.
            limits=httpx2.Limits(max_keepalive_connections=0),
            transport=httpx2.AsyncHTTPTransport(uds=socket) if socket else None,
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),  # passages go to no proxy by mistake
        )

    @asynccontextmanager
    async def _response(self, route: str, body: Json | None = None) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._client.stream("GET" if body is None else "POST", route, json=body) as response:
                if not response.is_success:
                    raise self._refusal(response.status_code, await response.aread())
                yield response
        except httpx2.TransportError as error:
            status = 504 if isinstance(error, httpx2.ReadTimeout) else 502
            raise Refusal(
                f"The upstream at {self._client.base_url} does not answer ({type(error).__name__}).", status
            ) from error

    def _refusal(self, status: int, content: bytes) -> Refusal:
        if status in (401, 403):  # its message may quote the key
            return Refusal("The upstream refuses its key. Set GRAMTABLE_UPSTREAM_API_KEY where gramtable runs.", 502)
        try:
            error = (parsed := json.loads(content)).get("error", parsed)
            message, param, code = str(error["message"]), error.get("param"), error.get("code")
        except (ValueError, LookupError, TypeError, AttributeError):
            message, param, code = content.decode(errors="replace"), None, None
        message = (
            f"The upstream says: {(message.replace(self._key, '…') if self._key else message)[:_SHOWN_CHARACTERS]}"
        )
        return Refusal(message, status if 400 <= status < 500 else 502, param, code)

    def _parsed(self, data: str | bytes, listing: str) -> Json:
        """Parses a reply, a chunk or the list of models, which has its objects under `listing`."""
        try:
            parsed: Json = json.loads(data)
            items = parsed.get(listing) or []
            is_whole = (listing in parsed or "usage" in parsed) and all(isinstance(item, dict) for item in items)
        except (ValueError, TypeError, AttributeError):
            raise Refusal("The upstream's reply is not in OpenAI's format. Check its URL.", 502) from None
        if parsed.get("error") or not is_whole:
            raise self._refusal(502, json.dumps(parsed).encode())
        return parsed | {listing: items}

    async def models(self) -> list[Json]:
        async with self._response("models") as response:
            self._listed = self._parsed(await response.aread(), "data")["data"]
        name = self._name or self._model
        return [{"id": name, "object": "model", "created": 0, "owned_by": "gramtable"}] if name else self._listed

    async def prepare(self) -> None:
        if not self._has_asked:
            try:
                await self.models()
            except Refusal as refusal:
                if isinstance(refusal.__cause__, httpx2.TransportError):
                    raise
            self._has_asked = True  # a server need not list its models

    def fits(self, request: Request, messages: list[Message]) -> bool:
        """Goes by the context that vLLM and llama-server list with their models."""
        asked = self._model or request.body.get("model")
        own = next(
            (model for model in self._listed if model.get("id") == asked), self._listed[0] if self._listed else {}
        )
        if not isinstance(context := own.get("max_model_len") or (own.get("meta") or {}).get("n_ctx"), int):
            return True
        size = len(json.dumps([*map(text_of, messages), request.body.get("tools")], ensure_ascii=False).encode())
        return (
            size // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS + min(request.most_tokens or USUAL_REPLY_TOKENS, context // 2)
            <= context
        )

    async def _body(self, request: Request) -> Json:
        model = self._model or (None if request.body.get("model") == self._name else request.body.get("model"))
        if not model and not self._listed:
            await self.models()
        return request.body | {"model": model or next((own.get("id") for own in self._listed), "")}

    def _named(self, reply: Json) -> Json:
        return reply | {"model": self._name} if self._name else reply

    async def reply(self, request: Request) -> Json:
        async with self._response(request.route, await self._body(request)) as response:
            return self._named(self._parsed(await response.aread(), "choices"))

    async def chunks(self, request: Request) -> AsyncGenerator[Json]:
        is_finished = False
        async with self._response(request.route, await self._body(request)) as response:
            async for event in httpx2.EventSource(response):
                if event.data == "[DONE]":
                    return
                if event.data:
                    yield (chunk := self._named(self._parsed(event.data, "choices")))
                    is_finished |= any(own.get("finish_reason") for own in chunk["choices"])
        if not is_finished:
            raise Refusal("The upstream broke off its reply.", 502)
