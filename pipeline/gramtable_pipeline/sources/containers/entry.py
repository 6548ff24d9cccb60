"""A member of a tar or a zip."""

from typing import IO, NamedTuple


class Entry(NamedTuple):
    """A regular file in an archive. Its stream is good until the next entry is asked for."""

    name: str
    size: int
    stream: IO[bytes]
