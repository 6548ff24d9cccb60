"""A stage's rows as Parquet files, in a folder or a bucket."""

import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gramtable.storage.locations import Location
from gramtable_pipeline.writing.files import replacing
from gramtable_schemas.errors import Error

_FILE_BYTES = 64 << 20
_GROUP_ROWS = 1 << 17
_OPTIONS = {"compression": "lz4", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}


class Stripe(NamedTuple):
    """Picks every `step`th row group of a file."""

    path: Location
    first: int = 0
    step: int = 1


def write_files(batches: Iterable[pa.RecordBatch], schema: pa.Schema, folder: Location) -> Iterator[tuple[str, int]]:
    """Yields each file's name and size. The names are new, so the files of a task that ran twice don't mix."""
    waiting = (batch.cast(schema) for batch in batches if len(batch))
    while (batch := next(waiting, None)) is not None:
        with replacing(path := folder / f"part-{uuid.uuid4().hex}.parquet") as draft:
            with draft.open("wb") as file, pq.ParquetWriter(file, schema, **_OPTIONS) as writer:
                while batch is not None:
                    writer.write_batch(batch, _GROUP_ROWS)
                    batch = next(waiting, None) if file.tell() < _FILE_BYTES else None
            size = draft.stat().st_size
        yield path.name, size


def read_stripes(stripes: Iterable[Stripe], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Reads the schema's columns, and no others."""
    for path, first, step in stripes:
        with path.open("rb") as file, pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True) as rows:
            for group in range(first, rows.num_row_groups, step):
                try:
                    yield from rows.read_row_group(group, schema.names, use_threads=False).cast(schema).to_batches()
                except (OSError, pa.ArrowInvalid) as error:
                    raise Error(f"Can't read {path} ({error}). If it is damaged, delete its folder.") from error
