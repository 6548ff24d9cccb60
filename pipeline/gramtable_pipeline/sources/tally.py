"""Counts what a source kept and dropped, and refuses one with too many malformed records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gramtable.output import progress
from gramtable.output.wording import describe, printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.ids import BY_POSITION, refusal_of_positions
from gramtable_pipeline.sources.notices import Notice
from gramtable_schemas.errors import Error

SHOWN_MALFORMED = 5
SHOWN_WARNINGS = 10  # of each kind
_HOPELESS = 1000  # records at the start of a part, all malformed


@dataclass
class FileTally:
    records: int = 0
    malformed: int = 0
    example: Malformed | None = None


@dataclass
class Tally:
    documents: int = 0
    malformed: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)
    files: dict[str, FileTally] = field(default_factory=dict)  # at least those that have malformed records
    by_position: set[tuple[str, ...]] = field(default_factory=set)  # the `ids` of the records skipped for that

    @classmethod
    def starting_with(cls, notices: Iterable[Notice]) -> "Tally":
        return cls(noted=Counter({notice.kind: notice.times for notice in notices if notice.kind}))

    def add(self, file: str, record: Record | Notice) -> None:
        if isinstance(record, Notice):
            self.noted.update({record.kind: record.times} if record.kind and record.times else {})
            return
        of_file = self.files.get(file) or self.files.setdefault(file, FileTally())
        of_file.records += 1
        if isinstance(record, Document):
            self.documents += 1
        elif isinstance(record, Skipped):
            self.skipped[record.reason] += 1
            if record.reason == BY_POSITION:
                self.by_position.add(record.ids)
        else:
            self.malformed += 1
            of_file.malformed += 1
            of_file.example = of_file.example or record

    def counts(self) -> dict[str, int]:
        skipped, noted = (dict(sorted(counts.items())) for counts in (self.skipped, self.noted))
        return {"documents": self.documents, **skipped, "malformed": self.malformed, **noted}

    def check(self, source: str, config: IngestConfig) -> None:
        """Refuses a file or a source with too many malformed records, or with records excluded by position.

        One bad record in a file counts only against the source: in a folder of texts, it is the whole file.
        """
        if self.by_position:
            raise refusal_of_positions(self.by_position, config)
        worst_first = sorted(self.files.items(), key=lambda item: -item[1].malformed)
        for file, tally in worst_first:
            if tally.malformed > max(1, config.max_malformed * tally.records):
                raise _refusal(file, tally, file, config)
        records = self.documents + self.malformed + self.skipped.total()
        if self.malformed > config.max_malformed * records:
            file, worst = worst_first[0]
            raise _refusal(source, FileTally(records, self.malformed, worst.example), file, config)
        if not self.documents:
            found = f"All that it has is skipped: {describe(self.counts())}" if records else "It has no records"
            raise Error(f"The input '{source}' is empty of text. {found}. See docs/sources.md.")


def giving_up_early(records: Iterator[Record | Notice], file: str, config: IngestConfig) -> Iterator[Record | Notice]:
    """Passes records on, but refuses a huge file in the wrong format by its start."""
    tally = FileTally()
    for record in records:
        yield record
        if isinstance(record, Notice):
            continue
        if not isinstance(record, Malformed):
            break
        tally = FileTally(tally.records + 1, tally.malformed + 1, tally.example or record)
        if tally.records == _HOPELESS and config.max_malformed < 1:
            raise _refusal(f"the start of {file}", tally, file, config)
    yield from records


def warn(warning: str) -> None:
    if warning:
        progress.log(f"warning: {printable(warning)}")


def describe_malformed(file: str, record: Malformed) -> str:
    return printable(f"{file}, {record.position}: {record.reason}")


def _refusal(where: str, tally: FileTally, file: str, config: IngestConfig) -> Error:
    assert tally.example
    return Error(
        f"{describe_malformed(file, tally.example)}. {tally.malformed:,} of {tally.records:,} records in {where} "
        f"can't be read, and ingest.max_malformed allows a share of {config.max_malformed:g}. Mend them, or raise it."
    )
