"""The endpoint's routes, its queue and its errors."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gramtable.engines.writer import CHAT, COMPLETIONS, Json, Refusal
from gramtable.server.assistant import Assistant, check_request, known_fields
from gramtable.server.guard import Guard
from gramtable_schemas.errors import CorruptTable, Error

LARGEST_BODY = 8 << 20
_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def application(assistant: Assistant, guard: Guard, queue: int) -> ASGIApp:
    """`queue` is the most requests that may be waiting or running."""
    endpoint = _Endpoint(assistant, guard, queue)
    if not guard.origins:
        return endpoint
    return CORSMiddleware(endpoint, list(guard.origins), allow_methods=["GET", "POST"], allow_headers=["*"])


class _Endpoint:
    def __init__(self, assistant: Assistant, guard: Guard, queue: int) -> None:
        self._assistant, self._guard, self._places = assistant, guard, queue
        self._posts: dict[str, Callable[[Json, Send], Awaitable[Json | None]]] = {
            **{f"/v1/{route}": partial(self._write, route) for route in (CHAT, COMPLETIONS)},
            "/v1/search": self._search,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response: Response | None = None
        try:
            if (result := await self._routed(Request(scope, receive), send)) is not None:
                response = Response(json.dumps(result), media_type="application/json")
        except ClientDisconnect:
            return
        except Exception as error:
            status, content = _explained(error)
            response = JSONResponse(content, status, _ERROR_HEADERS.get(status))
        if response:
            await response(scope, receive, send)

    async def _routed(self, request: Request, send: Send) -> Json | None:
        """Returns what to respond with, or None if that has been streamed."""
        self._guard.check_sender(request.headers)
        if (path := request.scope["path"]) in ("/health", "/v1/health"):
            with self._assistant.table.current() as table:
                return {"status": "ok", "generation": table.manifest.generation}
        self._guard.check_key(request.headers)
        if path not in (*self._posts, "/v1/models"):
            raise Refusal(f"There is no such route. There are: /health, /v1/models, {', '.join(self._posts)}.", 404)
        if request.method != (method := "POST" if path in self._posts else "GET"):
            raise Refusal(f"{path} takes {method}.", 405)
        if method == "GET":
            return {"object": "list", "data": await self._assistant.writer.models()}
        body = await _body_of(request)
        if not self._places:
            raise Refusal("The server's queue is full. Try again shortly.", 429)
        self._places -= 1
        try:
            return await _unless_left(request, self._posts[path](body, send))
        finally:
            self._places += 1

    async def _search(self, body: Json, _: Send) -> Json:
        own = known_fields(body, ("query", "k", "under", "by"))
        check_request(k := own.get("k", 3), under := own.get("under"))
        if not isinstance(own.get("query"), str):
            raise Refusal("query must be the text to search for.", param="query")
        with self._assistant.table.current() as table:
            by = own.get("by", (searcher := table.searcher).best_way[0])
            found = await asyncio.to_thread(searcher.search, own["query"], k, under, by)
        return {"by": found.by, "passages": list(map(asdict, found.passages))}

    async def _write(self, route: str, body: Json, send: Send) -> Json | None:
        if body.get("stream") is not True:
            return await self._assistant.reply(route, body)

        async def send_event(data: str, is_last: bool = False) -> None:
            await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": not is_last})

        async with aclosing(self._assistant.chunks(route, body)) as chunks:
            chunk = await anext(chunks, None)  # first, so that a refusal gets its own status
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            try:
                while chunk:
                    await send_event(json.dumps(chunk))
                    chunk = await anext(chunks, None)
            except Exception as error:
                await send_event(json.dumps(_explained(error)[1]))
        await send_event("[DONE]", is_last=True)
        return None


async def _body_of(request: Request) -> Json:
    data, too_large = bytearray(), Refusal(f"A request may have at most {LARGEST_BODY >> 20} MiB.", 413)
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    async for piece in request.stream():
        data += piece
        if len(data) > LARGEST_BODY:
            raise too_large
    try:
        json.dumps(body := json.loads(data), ensure_ascii=False, allow_nan=False).encode()
    except UnicodeError:
        raise Refusal("The body is not valid Unicode: it has stray bytes, or half a surrogate pair.") from None
    except (ValueError, RecursionError):
        raise Refusal("The body is not valid JSON.") from None
    if not isinstance(body, dict):
        raise Refusal("The body must be a JSON object.")
    return body


async def _unless_left(request: Request, work: Awaitable[Json | None]) -> Json | None:
    """Cancels the work if the client hangs up."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        working.cancel()
    with suppress(asyncio.CancelledError):
        return await working
    raise ClientDisconnect


def _explained(error: Exception) -> tuple[int, Json]:
    """Returns an error's status, and its body in OpenAI's shape."""
    status, message = getattr(error, "status", 400), str(error).encode(errors="replace").decode()
    if isinstance(error, CorruptTable) or not isinstance(error, Error):
        logging.getLogger("gramtable").error("A request has failed.", exc_info=error)
        status, message = 500, "The server has failed. Its log says why."
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    return status, {
        "error": {
            "message": message,
            "type": kind,
            "param": getattr(error, "param", None),
            "code": getattr(error, "code", None),
        }
    }
