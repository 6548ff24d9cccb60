"""From Arrow batches to records, for Parquet and for datasets."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from gramtable_pipeline.cli.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.fields import layout_of, no_text_field, record_of
from gramtable_pipeline.sources.records import Record
from gramtable_schemas.errors import Error

BATCH_ROWS = 256


def needed_columns(names: Iterable[str], file: str, config: IngestConfig) -> list[str]:
    names = tuple(names)
    layout = layout_of(names, config.text_field)
    if layout.text is None:
        raise Error(f"{file} can't be read: {no_text_field(names, config)}.")
    return layout.names


def records_in(batches: Iterable[Any], file: str, config: IngestConfig, rows_before: int = 0) -> Iterator[Record]:
    name, number = PurePath(file).name, rows_before
    for batch in batches:
        needed = batch.select(needed_columns(batch.schema.names, file, config))
        needed.validate(full=True)  # Arrow would follow a damaged offset anywhere
        for start in range(0, len(needed), BATCH_ROWS):
            for fields in needed.slice(start, BATCH_ROWS).to_pylist():
                number += 1
                yield record_of(fields, config, name, number)


@contextmanager
def explaining_damage(file: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = printable(str(error).strip().partition("\n")[0])
        raise Error(f"{file} is cut short or damaged: it is not valid {kind} ({cause}). Get a new copy.") from error
