"""What a reader yields, and the unit of work that yields it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig

GAP = "\ufffc"  # stands for markup that was dropped; no phrase crosses it


class Document(NamedTuple):
    id: str
    title: str
    text: str
    names: tuple[str, ...] = ()  # spans that the source itself marks as naming something: link anchors
    url: str = ""
    description: str = ""  # from front matter
    page: int | None = None  # on which it starts, if its source has pages. Each form feed in it starts the next.
    piece: int = 0  # its place among the documents that a long file was cut into
    lead: str = ""  # the Markdown that earlier pieces left open: see `lead_after`
    is_code: bool = False  # then a line that opens with # is no heading


class Skipped(NamedTuple):
    """A sound record that holds no text to learn from. Skips are counted by reason, such as "redirects"."""

    reason: str
    id: str = ""  # the entry of ingest.exclude_ids that left it out


class Malformed(NamedTuple):
    """A record that can't be read. `position` finds it in its file: "line 12", or an archive's member."""

    position: str
    reason: str
    is_data: bool = False  # it is more likely a setting or a measurement than a document


Record = Document | Skipped | Malformed


class Part(NamedTuple):
    """What one task reads in one go: a file, or a piece of a large one. `read` must pickle."""

    file: str
    size: int  # bytes, for sharing out the work
    read: Callable[[IngestConfig], Iterator[Record]]
    also_reads: Callable[[], list[Location]] = list  # files that it pulls in, and that the user may not have named
