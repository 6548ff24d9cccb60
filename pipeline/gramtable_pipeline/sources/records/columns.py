"""From Arrow batches to records, for Parquet and for datasets."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.containers.content import explaining_damage
from gramtable_pipeline.sources.document import Record
from gramtable_pipeline.sources.records.fields import CHECKED_RECORDS, FieldReader
from gramtable_pipeline.sources.records.layouts import column_numbers, layout_of

BATCH_ROWS = 256


def needed_columns(schema: Any, config: IngestConfig) -> list[str]:
    """Chooses the columns to read: all, if they go by number or none is known for text and the user must be told."""
    layout = layout_of(tuple(schema.names), config.text_field)
    knows_text = layout.text_names or layout.turns or layout.sections or "article_body" in layout.wikimedia
    if knows_text and not any(column_numbers((field,)) for field in config.text_field):
        return [*layout.names, *(["source_text"] if "source_text" in schema.names and layout.wikimedia else [])]
    return list(schema.names)


def text_columns(schema: Any) -> list[str]:
    """Lists the columns that may hold text, and hold no files."""
    return [field.name for field in schema if "string" in str(field.type) and "binary" not in str(field.type)]


def records_in(batches: Iterable[Any], reader: FieldReader, config: IngestConfig, before: int = 0) -> Iterator[Record]:
    number = before
    for batch in batches:
        if not number and not config.text_field:
            check_first_rows(batch, reader)
        for fields in _rows(batch.select(needed_columns(batch.schema, config))):
            number += 1
            yield reader.record(fields, number)


def check_first_rows(batch: Any, reader: FieldReader) -> None:
    """Shows the reader the first rows with all their text, of which it is later given only what it needs."""
    for fields in _rows(batch.slice(0, CHECKED_RECORDS).select(text_columns(batch.schema))):
        reader.check_choice(fields)


def _rows(batch: Any) -> Iterator[dict[str, Any]]:
    batch.validate(full=True)  # Arrow would follow a damaged offset anywhere
    maps = "lossy" if any("map<" in str(kind) for kind in batch.schema.types) else None
    for start in range(0, len(batch), BATCH_ROWS):
        yield from batch.slice(start, BATCH_ROWS).to_pylist(maps_as_pydicts=maps)


def explaining_arrow_damage(file: str, kind: str) -> AbstractContextManager[None]:
    import pyarrow as pa

    return explaining_damage(file, kind, (pa.ArrowException, OSError, ValueError, KeyError))
