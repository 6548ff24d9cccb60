"""Writes a page's headings, tables and code as Markdown.

They are marked in the tree with noncharacters, which come through in its text unless their element is hidden.
"""

import re
from typing import Any

_HEADING, _HEADING_END, _CODE, _CODE_END, _TABLE, _TABLE_END, _ROW, _CELL, _LEVEL = map(chr, range(0xFDD0, 0xFDD9))
_MARK = re.compile("[\ufdd0-\ufdd8]")
_BLOCK = re.compile(
    f"{_HEADING}(?P<heading>[^{_HEADING}{_HEADING_END}]*){_HEADING_END}"
    f"|{_CODE}(?P<code>[^{_CODE}{_CODE_END}]*){_CODE_END}"
    f"|{_TABLE}(?P<table>[^{_TABLE}{_TABLE_END}]*){_TABLE_END}"
)
_SPANS_AND_TEXT = re.compile(f"{_CELL}([0-9]+),([0-9]+);([^{_CELL}]*)")
_LONGEST_HEADING, _LONGEST_REPEATED, _WIDEST_SPAN = 1000, 200, 50


def mark_blocks(tree: Any) -> None:
    def mark(node: Any, start: str, end: str = "") -> None:
        node.append_child(last := tree.create_text_node(end))
        node.insert_before(tree.create_text_node(start), node.first_child or last)

    for node in _all(tree.document, "h1, h2, h3, h4, h5, h6"):
        if len(node.text) <= _LONGEST_HEADING and not node.query_selector("table, pre"):  # or it was left unclosed
            mark(node, _HEADING + _LEVEL * int(node.tag[1]), _HEADING_END)
    for node in _all(tree.document, "pre"):
        mark(node, _CODE, _CODE_END)
    for table in _all(tree.document, "table"):
        if rows := _data_rows(table):
            mark(table, _TABLE, _TABLE_END)
            for row, cells in rows:
                mark(row, _ROW)
                for cell in cells:
                    mark(cell, f"{_CELL}{min(_span(cell, 'colspan'), _WIDEST_SPAN)},{_span(cell, 'rowspan')};")


def _all(node: Any, selector: str) -> list[Any]:
    return list(node.query_selector_all(selector).values())  # iterating over the collection itself is quadratic


def _data_rows(table: Any) -> list[tuple[Any, list[Any]]]:
    """Returns a table's rows with their cells, or none if it only lays out a page."""
    if table.getattr("role") == "presentation" or table.query_selector("td table, th table, td h1, td h2"):
        return []
    rows = [(row, _all(row, "td, th")) for row in _all(table, "tr")]
    return rows if sum(len(cells) > 1 for _, cells in rows) > 1 else []


def _span(cell: Any, name: str) -> int:
    span = cell.getattr(name, "").strip()
    return max(1, int(span[:4])) if span.isdecimal() else 1


def as_markdown(marked: str) -> str:
    blocks, done = [], 0
    for found in _BLOCK.finditer(marked):
        blocks += [marked[done : found.start()].strip(), _block(found)]
        done = found.end()
    return _MARK.sub("", "\n\n".join(filter(None, [*blocks, marked[done:].strip()])))


def _block(found: re.Match[str]) -> str:
    if found["table"]:
        return _table(*found["table"].split(_ROW))
    if not (text := _MARK.sub("", found[0])).strip():
        return ""
    return fenced(text) if found["code"] else f"{'#' * found[0].count(_LEVEL)} {_line(text)}"


def fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    return "\n".join([fence, code.lstrip("\n").rstrip(), fence])


def _table(caption: str, *marked_rows: str) -> str:
    """Writes a pipe table. A cell that spans rows is repeated in each, so that a row can be read alone."""
    captions, rows, spanning = [_line(caption)], list[list[str]](), dict[int, tuple[int, str]]()
    for marked in marked_rows:
        row = {column: text for column, (end, text) in spanning.items() if end > len(rows)}
        cells, column = _SPANS_AND_TEXT.findall(marked), 0
        if len(cells) == 1 and not rows and cells[0][1] == "1":  # a title above the header
            captions.append(_line(cells[0][2]))
            continue
        for columns, height, written in cells:
            for text in [_line(written).replace("|", "\\|"), *[""] * (int(columns) - 1)]:
                while column in row:
                    column += 1
                row[column] = text
                spanning[column] = len(rows) + int(height), text if len(text) <= _LONGEST_REPEATED else ""
        if row:
            rows.append([row.get(column, "") for column in range(max(row) + 1)])
    width = max(map(len, rows), default=0)
    lines = [f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in rows] if any(map(any, rows)) else []
    table = lines and [lines[0], "|" + "---|" * width, *lines[1:]]
    return "\n\n".join(filter(None, [*captions, "\n".join(table)]))


def _line(marked: str) -> str:
    return " ".join(_MARK.sub("", marked).split())
