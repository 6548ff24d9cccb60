"""Prints a streamed reply, and then its sources."""

import re
import textwrap
from typing import Any

from gramtable.output import progress
from gramtable.output.wording import printable
from gramtable.retrieval.passages import reference

_ESCAPED = re.compile(r"[^\n\t]+")
_SHOWN_CHARACTERS = 80


class ReplyPrinter:
    def __init__(self, is_shown: bool) -> None:
        self._is_shown, self._text = is_shown, ""
        self._sources, self._annotations, self._unsupported = list[dict[str, Any]](), list[Any](), list[str]()

    def add(self, chunk: dict[str, Any]) -> None:
        self._sources = chunk.get("sources", self._sources)
        for choice in chunk["choices"]:
            self._text += (text := choice["delta"].get("content") or "")
            self._annotations += (own["url_citation"] for own in choice["delta"].get("annotations") or ())
            self._unsupported += choice.get("unsupported", ())
            if self._is_shown and text:
                progress.stop_heartbeats()
                print(_ESCAPED.sub(lambda found: printable(found[0]), text), end="", flush=True)

    def result(self) -> dict[str, Any]:
        by_id = {source["id"]: source for source in self._sources}
        citations = [
            {"start": own["start_index"], "end": own["end_index"], "passage": by_id[own["id"]]}
            for own in self._annotations
            if own.get("id") in by_id
        ]
        return {
            "answer": self._text,
            "sources": self._sources,
            "citations": citations,
            "unsupported": self._unsupported,
        }

    def sources(self) -> str:
        """Returns what follows the reply: each source with the start of the sentences that it supports."""
        lines, citations = [""], self.result()["citations"]
        for place, source in enumerate(self._sources, 1):
            supported = [self._text[own["start"] : own["end"]] for own in citations if own["passage"] is source]
            lines.append(f"[{place}] {reference(source)}" + ": read, and supports no sentence" * (not supported))
            lines += (
                f'    supports "{textwrap.shorten(sentence, _SHOWN_CHARACTERS, placeholder=" …")}"'
                for sentence in supported
            )
        if self._unsupported:
            lines.append(f"In no source: {', '.join(self._unsupported)}")
        return "\n" + "\n".join(map(printable, lines if self._sources else ["", "No passage fits this question."]))
