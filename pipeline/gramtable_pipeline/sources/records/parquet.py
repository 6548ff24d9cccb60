"""Parquet, shared out by row groups. Only the columns that a document needs are read."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any

from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.containers.pieces import seekable
from gramtable_pipeline.sources.document import Part, Record
from gramtable_pipeline.sources.records.columns import (
    BATCH_ROWS,
    check_first_rows,
    explaining_arrow_damage,
    needed_columns,
    records_in,
    text_columns,
)
from gramtable_pipeline.sources.records.fields import CHECKED_RECORDS, FieldReader

_MAGIC = b"PAR1"
_BUFFER_BYTES = 1 << 20


def recognises(content: Content) -> bool:
    """Recognises Parquet by its suffix too, or a damaged file would pass for one that is merely not text."""
    return content.suffix == ".parquet" or (content.head.startswith(_MAGIC) and content.charset is None)


def read(content: Content) -> Iterator[Record]:
    return _read_groups(_seekable(content), content.name, None, 0, content.config)


def split(content: Content) -> list[Part] | None:
    if not content.path or content.compression:
        return None
    with explaining_arrow_damage(content.name, "Parquet"), _open(content.path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    parts: list[Part] = []
    first = size = rows_before = 0
    for end, group in enumerate(groups, 1):
        size += sum(group.column(index).total_compressed_size for index in range(group.num_columns))
        if size >= limits.PART_BYTES or end == len(groups):
            reading = partial(_read_groups, content.path, content.name, range(first, end), rows_before)
            parts.append(Part(content.name, size, reading))
            rows_before += sum(group.num_rows for group in groups[first:end])
            first, size = end, 0
    return parts


def _seekable(content: Content) -> Location | IO[bytes]:
    if content.path and not content.compression:
        return content.path
    return seekable(content.stream, content.name, "Parquet")


@contextmanager
def _open(source: Location | IO[bytes]) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        source.open("rb") if isinstance(source, BucketPath) else nullcontext(source) as data,
        pq.ParquetFile(data, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True) as file,
    ):
        yield file


def _read_groups(
    source: Location | IO[bytes], name: str, groups: range | None, rows_before: int, config: IngestConfig
) -> Iterator[Record]:
    with explaining_arrow_damage(name, "Parquet"), _open(source) as file:
        reader, schema = FieldReader(name, config), file.schema_arrow
        if not rows_before and not config.text_field:
            with suppress(OSError, ValueError, StopIteration):  # damage matters only in the columns that are needed
                check_first_rows(
                    next(file.iter_batches(CHECKED_RECORDS, groups, text_columns(schema), use_threads=False)), reader
                )
        batches = file.iter_batches(BATCH_ROWS, groups, needed_columns(schema, config), use_threads=False)
        yield from records_in(batches, reader, config, rows_before)
