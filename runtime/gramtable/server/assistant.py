"""Grounds a request, has the writer answer it, and adds the citations. `ask` and the endpoint share it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from gramtable.answering.grounding import Grounding, ground
from gramtable.answering.messages import check_messages
from gramtable.engines.writer import CHAT, Json, Refusal, Request, Writer, choice, envelope, usage
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import link_to, reference
from gramtable.retrieval.search import check_search
from gramtable.server.live import LiveTable

DECLINED = "The documents don't answer that."
_MOST_PASSAGES = 100


class Options(NamedTuple):
    """A request's `gramtable` field."""

    enabled: bool = True
    under: str | None = None
    k: int | None = None


class Assistant:
    """With `strict`, the model writes nothing unless it has been given passages."""

    def __init__(self, table: LiveTable, writer: Writer, strict: bool) -> None:
        self.table, self.writer, self._strict = table, writer, strict

    async def reply(self, route: str, body: Json) -> Json:
        with self.table.current() as table:
            request, grounding = await self._prepared(route, body, table)
            if self._declines(grounding):
                reply: Json = (
                    envelope(route, body.get("model") or "", False) | _declined(body, False) | {"usage": usage(0, 0)}
                )
            else:
                reply = await self.writer.reply(request)
        if grounding:
            for own in reply["choices"]:
                own["message"] = message = own.get("message") or {}
                await _cite(grounding, message.get("content"), own, message)
        return reply | _sources(grounding) if route == CHAT else reply

    async def chunks(self, route: str, body: Json) -> AsyncGenerator[Json]:
        """A choice's citations and the sources come with its last chunk."""
        with self.table.current() as table:
            (request, grounding), texts = await self._prepared(route, body, table), defaultdict[Any, list[str]](list)
            async with aclosing(
                _declining(body) if self._declines(grounding) else self.writer.chunks(request)
            ) as chunks:
                async for chunk in chunks:
                    for own in chunk["choices"] if route == CHAT else ():
                        own["delta"] = delta = own.get("delta") or {}
                        texts[own.get("index")].append(delta.get("content") or "")
                        if own.get("finish_reason"):
                            chunk |= _sources(grounding)
                            if grounding:
                                await _cite(grounding, "".join(texts[own.get("index")]), own, delta)
                    yield chunk

    def _declines(self, grounding: Grounding | None) -> bool:
        return self._strict and not (grounding and grounding.sources)

    async def _prepared(self, route: str, body: Json, table: PhraseReader) -> tuple[Request, Grounding | None]:
        options = _options_in(body)
        own = {name: value for name, value in body.items() if name != "gramtable"}
        request = Request(route, own, table if options.enabled else None)
        if self._strict and not (route == CHAT and options.enabled):
            raise Refusal("This server is --strict, so it writes only chats with the table.", param="gramtable")
        if route != CHAT:
            if options.under or options.k:
                raise Refusal("under and k choose passages, which only a chat gets.", param="gramtable")
            return request, None
        check_messages(body.get("messages"))
        if not options.enabled or not table.passages:
            return request, None
        await self.writer.prepare()
        fits, special = partial(self.writer.fits, request), self.writer.special_tokens
        grounding = await asyncio.to_thread(
            ground, table.searcher, own["messages"], options.k, options.under, fits, self._strict, special
        )
        best = next(iter(grounding.sources), None)
        return replace(request, body=own | {"messages": grounding.messages}, passage=best), grounding


def _options_in(body: Json) -> Options:
    """Checks the fields that every writer relies on, and returns gramtable's own."""
    for name, kind, what in (
        ("stream", bool, "true or false"),
        ("model", str, "text"),
        ("stream_options", dict, "an object"),
    ):
        if not isinstance(body.get(name), kind | None):
            raise Refusal(f"{name} must be {what}.", param=name)
    for name in ("max_tokens", "max_completion_tokens", "n"):
        if body.get(name) is not None and (type(body[name]) is not int or body[name] < 1):
            raise Refusal(f"{name} must be a whole number above 0.", param=name)
    options = Options(
        **known_fields({} if body.get("gramtable") is None else body["gramtable"], Options._fields, "gramtable")
    )
    check_request(1 if options.k is None else options.k, options.under)
    if not isinstance(options.enabled, bool):
        raise Refusal("gramtable.enabled must be true or false.", param="gramtable")
    return options


def known_fields(given: object, names: Collection[str], param: str | None = None) -> Json:
    if not isinstance(given, dict) or not given.keys() <= set(names):
        raise Refusal(
            f"{param or 'The body'} must be an object with no other fields than {', '.join(names)}.", param=param
        )
    return {name: value for name, value in given.items() if value is not None}


def check_request(k: Any, under: object) -> None:
    check_search("", k, under, "words")
    if k > _MOST_PASSAGES:
        raise Refusal(f"k may be at most {_MOST_PASSAGES} here.", param="k")


def _declined(body: Json, is_chunk: bool) -> Json:
    return {
        "choices": [choice(CHAT, index, DECLINED, "stop", is_chunk) for index in range(min(body.get("n") or 1, 128))]
    }


async def _declining(body: Json) -> AsyncGenerator[Json]:
    yield (own := envelope(CHAT, body.get("model") or "", True)) | _declined(body, True)
    if (body.get("stream_options") or {}).get("include_usage"):
        yield own | {"choices": [], "usage": usage(0, 0)}


def _sources(grounding: Grounding | None) -> Json:
    return {"sources": list(map(asdict, grounding.sources if grounding else ()))}


async def _cite(grounding: Grounding, text: object, own: Json, message: Json) -> None:
    """Adds a choice's `unsupported`, and its message's annotations. A reply with no passages has neither."""
    if not grounding.sources or not isinstance(text, str):
        return
    cited = await asyncio.to_thread(grounding.cite, text)
    own["unsupported"], message["annotations"] = cited.unsupported, list(message.get("annotations") or ())
    for citation in cited.citations:
        place = {
            "url": link_to(citation.passage),
            "title": reference(vars(citation.passage)),
            "id": citation.passage.id,
        }
        span = {"start_index": citation.start, "end_index": citation.end}
        message["annotations"].append({"type": "url_citation", "url_citation": place | span})
