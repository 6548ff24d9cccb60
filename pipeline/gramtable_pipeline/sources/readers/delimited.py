"""CSV and TSV, as spreadsheets and scripts save them."""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath

from gramtable_pipeline.sources.content import Content, bounded_lines
from gramtable_pipeline.sources.fields import layout_of, record_of
from gramtable_pipeline.sources.headers import Header, best_header, declares_separator, evident_header, width_of
from gramtable_pipeline.sources.records import Malformed, Record, Skipped
from gramtable_pipeline.sources.rows import Row, Tangled, rows_of
from gramtable_schemas.errors import Error

_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")


def recognises(content: Content) -> bool:
    return _header_of(content) is not None


def read(content: Content) -> Iterator[Record]:
    header, lines = _header_of(content), bounded_lines(content.text())
    assert header
    for line in islice(lines, header.lines_above):
        if line and any(map(str.isalnum, line)) and not declares_separator(line):
            yield Skipped("lines above a header")
    next(lines)
    try:
        yield from _records(rows_of(lines, header.dialect, len(header.names), header.lines_above + 2), header, content)
    except Tangled:
        raise Error(f"{content.name} has quotes that are not closed in row after row. Save it again as CSV.") from None


def _header_of(content: Content) -> Header | None:
    lines = io.StringIO(content.opening, newline=None).readlines()
    find = best_header if content.suffix in _SUFFIXES else evident_header
    return find(lines, content.config.text_field)


def _records(rows: Iterator[Row], header: Header, content: Content) -> Iterator[Record]:
    file, names, config = PurePath(content.name).name, header.names, content.config
    layout = layout_of(names, config.text_field)
    text_column = names.index(layout.text) if layout.text else 0
    columns = {name: names.index(name) for name in names}  # of two with one name, the first
    advice = "" if layout.text else ", or add a header row if those are not the columns' names"
    for number, row in enumerate(rows, 1):
        if fault := row.fault or (layout.text and _misfit(row, len(names), text_column)):
            yield Malformed(f"line {row.line}", fault)
            continue
        cells = row.cells + [""] * (len(names) - len(row.cells))
        if all(cell.strip(" \ufeff") == name for cell, name in zip(cells, names, strict=False)):
            yield Skipped("repeated headers")
            continue
        record = record_of({name: cells[column] for name, column in columns.items()}, config, file, number)
        yield Malformed(f"line {row.line}", record.reason + advice) if isinstance(record, Malformed) else record


def _misfit(row: Row, width: int, text_column: int) -> str:
    """Says why a row doesn't fit the header, if it doesn't.

    A row may leave out its last cells, but only where its text is surely whole.
    """
    cells = len(row.cells)
    if width_of(row.cells) <= width and (cells >= width or cells + row.closed > text_column + 1):
        return ""
    found = "1 field" if cells == 1 else f"{cells} fields"
    return f"it has {found} where the header has {width}. Text that holds the separator or a line break needs quotes"
