"""Copies one file from a web server, carrying on from wherever an earlier try stopped.

It is more than a retrying client: a dump's address is reused each month, so bytes may join only their own version.
"""

import json
import os
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.wording import printable
from gramtable_schemas.errors import Error

T = TypeVar("T")

PAUSES = (1, 2, 5, 15, 30)  # seconds before each new try, while none gets any further
_TIMEOUT_SECONDS = 60
_PIECE_BYTES = 1 << 20
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class Remote(NamedTuple):
    """One version of a file on a server."""

    url: str
    size: int | None
    validator: str  # its strong ETag or its date, if the server gives one


class NotFound(Error):
    pass


class Changed(Exception):
    """The server now has another version than the one asked for."""


def probe(url: str) -> Remote:
    """Asks for one byte, since addresses that redirect to signed ones refuse HEAD."""

    def ask() -> Remote:
        with _get(url, {"Range": "bytes=0-0"}) as response:
            if response.headers.get_content_type() == "text/html":
                raise Error(f"{url} gives a web page, not a corpus: it may want a login. Give another with --url.")
            return _describe(url, response)[0]

    return _retrying(url, ask, lambda: 0)


class Unfinished:
    """A download under a hidden name, beside a note of the version that its bytes belong to."""

    def __init__(self, remote: Remote, target: Path) -> None:
        self.remote, self.target = remote, target
        self._data, self._note = (target.with_name(f".{target.name}.{suffix}") for suffix in ("part", "origin"))
        noted = self._note.read_bytes() if self._note.exists() else None
        origin = json.dumps(remote).encode()
        if noted != origin or remote.size is None or self.held() > remote.size:
            self._data.write_bytes(b"")
            self._note.write_bytes(origin)

    def held(self) -> int:
        return self._data.stat().st_size if self._data.exists() else 0

    def complete(self) -> None:
        if self.held() != self.remote.size:
            _retrying(self.remote.url, self._fetch_rest, self.held)

    def publish(self) -> None:
        self._data.replace(self.target)
        self._note.unlink()

    def _fetch_rest(self) -> None:
        url, size, validator = self.remote
        headers = {"Range": f"bytes={self.held()}-"} if size and self.held() else {}
        with _get(url, headers | ({"If-Range": validator} if headers and validator else {})) as response:
            remote, start = _describe(url, response)
            if remote.validator != validator or (None not in (size, remote.size) and remote.size != size):
                raise Changed
            if start > self.held():
                raise Error(f"{url} sends another range than the one asked for. Give a mirror with --url.")
            with self._data.open("ab", buffering=0) as file:
                file.truncate(start)  # to nothing, where the server ignores ranges
                while piece := response.read1(_PIECE_BYTES):
                    self._write(file.write, piece)
                os.fsync(file.fileno())
        if size is not None and self.held() != size:
            raise IncompleteRead(b"")

    def _write(self, write: Callable[[bytes], int], piece: bytes) -> None:
        """Writes a whole piece. A failure is final, because a full disk is no dropped connection to be tried again."""
        try:
            while piece:
                piece = piece[write(piece) :]
        except OSError as error:
            raise Error(f"Can't write {self._data}: {error.strerror}. Mend that, and run this again.") from error


def _get(url: str, headers: dict[str, str]) -> HTTPResponse:
    # Wikimedia refuses a library's own name.
    agent = {"User-Agent": f"gramtable/{version('gramtable')} (downloads a corpus once, to count its phrases)"}
    response: HTTPResponse = urlopen(Request(url, headers=headers | agent), timeout=_TIMEOUT_SECONDS)
    return response


def _describe(url: str, response: HTTPResponse) -> tuple[Remote, int]:
    """Returns the version of the file that a response holds, and the place in the file where it starts."""
    tag = response.headers.get("ETag", "W/")
    validator = response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        return Remote(url, response.length, validator), 0
    found = _RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return Remote(url, int(found[2]) if found else None, validator), int(found[1]) if found else 0


def _retrying(url: str, attempt: Callable[[], T], reached: Callable[[], int]) -> T:
    furthest, pauses = reached(), iter(PAUSES)
    while True:
        try:
            return attempt()
        except HTTPError as error:
            error.close()
            cause = printable(f"the server answers {error.code} {error.reason}")
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in _PASSING:
                kind = NotFound if error.code == HTTPStatus.NOT_FOUND else Error
                raise kind(f"Can't download {url}: {cause}. Give another address with --url.") from error
        except IncompleteRead:
            cause = "the connection dropped"
        except (OSError, HTTPException) as error:
            cause = printable(str(error.reason if isinstance(error, URLError) else error))
        if reached() > furthest:
            furthest, pauses = reached(), iter(PAUSES)
        if (pause := next(pauses, None)) is None:
            raise Error(f"Can't download {url}: {cause}. Check the connection, and run this again to resume.")
        progress.say(f"warning: {cause}; trying again in {pause} s")
        time.sleep(pause)
