"""Refuses requests that lack the key, or that a web page has made a browser send."""

import ipaddress
import secrets
import socket
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers

from gramtable.engines.writer import Refusal
from gramtable_schemas.errors import Error


@dataclass(frozen=True)
class Guard:
    host: str  # that the server listens on
    key: str | None = None
    hosts: Collection[str] = ()
    origins: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.key is not None and not (
            self.key.strip() == self.key != "" and self.key.isascii() and self.key.isprintable()
        ):
            raise Error("The key must be printable ASCII, and not empty. Check --api-key and GRAMTABLE_API_KEY.")
        if not self.key and not _is_loopback(self.host):
            raise Error(
                f"Other machines can reach --host '{self.host}', and draw the corpus out of the replies. "
                "Give --api-key, or set GRAMTABLE_API_KEY."
            )

    def check_sender(self, headers: Headers) -> None:
        """A page can point its own name at this machine, so that is refused as a `Host` too."""
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        is_public = not _is_loopback(self.host) and (
            _address(name) or name in (self.host, socket.gethostname().lower())
        )
        if not (_is_loopback(name) or is_public or name in map(str.lower, self.hosts)):
            raise Refusal("This Host is not allowed. To allow it, serve with --allow-host.", 403)
        if "origin" in headers and headers["origin"] not in (f"http://{host}", *self.origins):
            raise Refusal("This Origin is not allowed. To allow it, serve with --allow-origin.", 403)

    def check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.key and not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self.key.encode())):
            raise Refusal("This server needs its key, as Authorization: Bearer KEY.", 401)


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name == "localhost" or bool((address := _address(name)) and address.is_loopback)
