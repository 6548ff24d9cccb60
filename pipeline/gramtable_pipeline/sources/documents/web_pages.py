"""Reduces a web page to its content, as valid HTML. xberg misreads open tags, and pages laid out in tables."""

import re
from bisect import bisect_left
from itertools import accumulate, pairwise
from typing import Any

from gramtable_pipeline.sources.document import Document

_NOT_CONTENT = """nav, footer:not(article footer, blockquote footer), [role=navigation], [role=contentinfo],
    [role=search], [hidden], [style*="display:none"], [style*="display: none"], a.headerlink, script, style, noscript,
    template, button, select, svg, iframe, video, audio, annotation"""
# XHTML allows these, and a parser of HTML would take the rest of the page for their content.
_SELF_CLOSED = re.compile(r"<(script|title|style|textarea|iframe)\b[^<>]*/>")
_LONGEST_REPEATED = 200


def page_of(markup: str) -> Document:
    """Returns a page's title, address and description, with the HTML of its content as the text."""
    from resiliparse.parse.html import HTMLTree

    tree: Any = HTMLTree.parse(_SELF_CLOSED.sub(r"<\1></\1>", markup))
    url, description = (
        node.getattr(attribute, "") if (node := tree.document.query_selector(selector)) else ""
        for selector, attribute in (("link[rel=canonical i]", "href"), ("meta[name=description i]", "content"))
    )
    for node in reversed(_all(tree.document, _NOT_CONTENT)):
        node.decompose()
    for node in reversed(_all(tree.document, "h1, h2, h3, h4, h5, h6")):
        if not node.text.strip():  # xberg fails on one
            node.decompose()
    for table in reversed(_all(tree.document, "table")):
        rows = [row for part in _children(table) for row in _children(part) if row.tag == "tr"]
        if table.getattr("role") == "presentation" or table.query_selector("table, h1, h2") or _is_narrow(rows):
            _unwrap(tree, table, rows)
        elif table.query_selector("[rowspan]"):
            _repeat_spanning_cells(tree, rows)
    return Document("", tree.title or "", tree.body.html if tree.body else "", url=url, description=description)


def _all(node: Any, selector: str) -> list[Any]:
    return list(node.query_selector_all(selector).values())  # iterating over the collection itself is quadratic


def _children(node: Any) -> list[Any]:
    return [child for child in node.child_nodes.values() if hasattr(child, "getattr")]


def _is_narrow(rows: list[Any]) -> bool:
    return sum(len(_children(row)) > 1 for row in rows) < 2


def _unwrap(tree: Any, table: Any, rows: list[Any]) -> None:
    """Puts the content of a table that only lays out the page in its place."""
    captions = [part for part in _children(table) if part.tag == "caption"]
    for cell in (*captions, *(cell for row in rows for cell in _children(row))):
        block = table.parent.insert_before(tree.create_element("div"), table)
        for child in list(cell.child_nodes.values()):
            block.append_child(child)
    table.decompose()


def _repeat_spanning_cells(tree: Any, rows: list[Any]) -> None:
    """Gives each row the cells that span it, so that it can be read alone."""
    for row, below in pairwise(rows):
        cells, under, added = _children(row), _children(below), 0
        starts = list(accumulate((_span(cell, "colspan") for cell in under), initial=0))
        for cell, column in zip(cells, accumulate((_span(cell, "colspan") for cell in cells), initial=0), strict=False):
            if (height := _span(cell, "rowspan")) > 1:
                copy, place = tree.create_element("td"), bisect_left(starts, column - added)
                copy.text, copy["colspan"] = cell.text[:_LONGEST_REPEATED], str(_span(cell, "colspan"))
                copy["rowspan"], cell["rowspan"], added = str(height - 1), "1", added + _span(cell, "colspan")
                if place < len(under):
                    below.insert_before(copy, under[place])
                else:
                    below.append_child(copy)


def _span(cell: Any, name: str) -> int:
    return int(span[:4]) if (span := cell.getattr(name, "")).isdecimal() else 1
