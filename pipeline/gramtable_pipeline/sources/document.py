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
    # Only until `read_part` gives it its ID, if it has none of its own. Its `id` is then its file's bare name.
    file: str = ""  # the whole path, followed by those inside archives
    position: str = ""  # of a record in that file: "#7", or "@123#7" in the part from that byte on


class Skipped(NamedTuple):
    """A sound record that holds no text to learn from. Skips are counted by reason, such as "redirects"."""

    reason: str
    ids: tuple[str, ...] = ()  # the entries of ingest.exclude_ids that left it out, or see `refusal_of_positions`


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
    base: str = ""  # the start of `file` that IDs leave out: the input's folder, with a slash
