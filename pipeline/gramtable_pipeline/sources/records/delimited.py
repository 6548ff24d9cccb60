"""CSV and TSV, as spreadsheets and scripts save them. `csv.Sniffer` would find a separator in any prose."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import Content, bounded_lines
from gramtable_pipeline.sources.document import Malformed, Record, Skipped
from gramtable_pipeline.sources.notices import note
from gramtable_pipeline.sources.records.fields import FieldReader
from gramtable_pipeline.sources.records.layouts import column_numbers, layout_of

_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_ONE_COLUMN = "\x1f"  # as a separator, it leaves commas in the text
_SEPARATORS = (_ONE_COLUMN, *"\t;,|")
_DECLARED = re.compile(r'"?sep=([^"\w])"?[,;\t]*\s*$', re.IGNORECASE | re.MULTILINE)
_SENTENCE = re.compile(r".*(?:\w{4}[.!]|\u3002)|[a-z]\S*(?: \S+){3,}|\S+(?: \S+){6,}(?<![?)])|.* .* .*\w\.", re.DOTALL)
_NUMBER = re.compile(r"(?:[\W\d_eTZ]|0x[\da-f]*+|np|nan|inf|null|none|true|false)*", re.IGNORECASE)  # or a date
_SAMPLED_ROWS = 50
_BAD_ROW = 'a quote in or above it is not closed, or is not doubled (""), or it is past the limit on a record'

csv.field_size_limit(limits.RECORD_CHARACTERS)

Row = tuple[int, list[str] | None]  # its line, and its cells if they can be read


class _Table(NamedTuple):
    score: tuple[float, ...]
    separator: str
    is_padded: bool  # spaces follow each separator
    line: int  # of the header, or of the first row
    rows: list[list[str]]  # a sample, from that line on


def recognises(content: Content) -> bool:
    if content.suffix in _SUFFIXES or _DECLARED.match(content.opening):
        return bool(content.opening.strip())
    if content.suffix not in ("", ".txt", ".dat") or not content.opening.strip():
        return False
    table = _table_of(content)
    has_number = column_numbers(content.config.text_field) and table.separator == "\t"
    return bool(has_number or (all(table.score[:3]) and not table.is_padded and table.rows[1:] and table.rows[0][0]))


def holds_only_numbers(content: Content) -> bool:
    first, *rows = _table_of(content).rows or [[]]
    if layout_of(tuple(first), content.config.text_field).text:
        return False
    return bool(rows) and all(
        _NUMBER.fullmatch(cell[:40]) for row in rows if len(row) > 1 or len(first) == 1 for cell in row
    )


def read(content: Content) -> Iterator[Record]:
    table, reader, names = _table_of(content), FieldReader(content.name, content.config), list[str]()
    number, last_needed = 0, -1
    for line, cells in _rows(bounded_lines(content.text()), table.separator, table.is_padded):
        if line < table.line:
            yield from [Skipped("lines above a header")] * (not _DECLARED.match("".join(cells or ()) + table.separator))
            continue
        if cells and not names:
            names, is_header = _names(cells[: max(map(_width, [cells, *table.rows]))], content)
            last_needed = max(
                map(names.index, layout_of(tuple(names), content.config.text_field).text_names or names[:1])
            )
            if is_header:
                continue
        number += 1
        if cells is None:
            yield Malformed(f"line {line}", _BAD_ROW)
        elif _width(cells) > len(names) or len(cells) < min(len(names), last_needed + 2):
            yield Malformed(f"line {line}", _misfit(cells, len(names)))
        elif [cell.strip(" \ufeff") for cell in cells[: len(names)]] == names:
            yield Skipped("repeated headers")
        else:
            record = reader.row(dict(zip(names, cells + [""] * len(names), strict=False)), number)
            yield record._replace(position=f"line {line}") if isinstance(record, Malformed) else record


def _names(cells: list[str], content: Content) -> tuple[list[str], bool]:
    """Names the columns, and tells whether these cells are the header. A column with no name has its place."""
    cells, fields = [cell.strip(" \ufeff") for cell in cells], content.config.text_field
    are_names = not any(map(_SENTENCE.fullmatch, cells))
    if column_numbers(fields) and not (are_names and set(fields) <= set(cells)):
        if is_header := all(map(str.isidentifier, filter(None, cells))):
            note("", f"{content.name}: its first row is taken for a header. If it is none, add one above it.")
    else:
        is_named = " " not in (layout_of(tuple(cells), fields).text or " ")
        is_header = bool(is_named or fields or (are_names and not (cells[0].isdecimal() and len(cells[0]) != 4)))
    names = [cell if is_header and cell else f"#{place}" for place, cell in enumerate(cells, 1)]
    first = {name: place for place, name in reversed(list(enumerate(names)))}
    return [name if first[name] == place else f"{name} ({place + 1})" for place, name in enumerate(names)], is_header


def _misfit(cells: list[str], width: int) -> str:
    if cells[0].startswith("```"):
        return "it is a Markdown fence, and no row"
    found = "1 field" if len(cells) == 1 else f"{len(cells)} fields"
    return f"it has {found} where the header has {width}. Text that holds the separator or a line break needs quotes"


def _width(cells: list[str]) -> int:
    """Spreadsheets pad rows with empty cells."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _rows(lines: Iterable[str | None], separator: str, is_padded: bool) -> Iterator[Row]:
    """Yields the rows that hold anything. Tabs and single columns are often written with no quoting at all."""
    taken, line = list[str](), 1

    def feed() -> Iterator[str]:
        for text in lines:
            taken.append(text or "")
            yield text or '""?\n'  # past the limit, so the reader is made to refuse it

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=is_padded, strict=True)
    while True:
        try:
            rows: list[list[str] | None] = [next(reader)]
        except StopIteration:
            return
        except csv.Error:
            is_bare = separator in ("\t", _ONE_COLUMN)
            rows = [
                text.rstrip("\n").split(separator) if text and (is_bare or '"' not in text) else None for text in taken
            ]
        if separator == "\t" and taken[1:] and len({text.count("\t") for text in taken}) == 1 and "\t" in taken[0]:
            rows = [text.removesuffix("\n").split("\t") for text in taken]  # two bare quotes, some rows apart
        yield from ((own, cells) for own, cells in enumerate(rows, line) if cells is None or _width(cells))
        line += len(taken)
        taken.clear()


def _table_of(content: Content) -> _Table:
    declared = _DECLARED.match(content.opening)
    tables = (_table_with(separator, content) for separator in ([declared[1]] if declared else _SEPARATORS))
    return max(tables, key=lambda table: table.score)


def _table_with(separator: str, content: Content) -> _Table:
    """Finds the header that this separator gives: the first row that is as wide as most, which a title is not."""

    def names_text(cells: list[str]) -> bool:
        name = layout_of(tuple(cell.strip() for cell in cells), fields := content.config.text_field).text
        return bool(name and (not column_numbers(fields) if fields else " " not in name))

    lines = io.StringIO(content.opening, newline=None).readlines()
    sample = islice(_rows(lines, separator, True), bool(_DECLARED.match(content.opening)), _SAMPLED_ROWS)
    if not (rows := {line: cells for line, cells in sample if cells}):
        return _Table((0,), separator, False, len(lines) + 1, [])
    widths = Counter(map(_width, rows.values()))
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = [line for line, cells in rows.items() if _width(cells) > usual // 2 and len(cells) >= usual]
    named = (line for line in wide if names_text(rows[line]) and (usual == 1 or line - 1 not in rows))
    line = next(named, min(wide or rows))
    header, below = rows[line], [cells for own, cells in rows.items() if own >= line]
    is_padded = separator != "\t" and lines[line - 1].count(f"{separator} ") == lines[line - 1].count(separator) > 0
    fitting = sum(_width(cells) <= len(header) <= len(cells) for cells in below)
    is_table = _width(header) > 1 and 2 * fitting > len(below) and (line == min(rows) or not is_padded)
    score = names_text(header) and _width(header) > 1, names_text(header), is_table, is_table * fitting / len(rows)
    return _Table(score, separator, is_padded, line, below)
