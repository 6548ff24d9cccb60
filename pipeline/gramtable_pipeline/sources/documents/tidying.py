"""Keeps the headings, tables, lists and code of a converter's Markdown, and drops what would only break up phrases."""

import re

from gramtable_schemas.markup import plain

# Each pattern opens with one of a few characters, which makes searching for it many times as fast.
_VERBATIM = re.compile(r"``(?<![^\n ]``)(`+).*\n(?s:.*?)\n *``\1$|\$\$.*\$\$$|\ue001[^\ue001]*\ue001", re.MULTILINE)
_STRUCTURAL = re.compile(r"\\(?:(?<![^\n]\\)(?=#+ |\\?`\\?`)|(?=\|.{0,5000}\|$))", re.MULTILINE)  # escapes that stay
_APPARATUS = re.compile(r"\[\^\w+\](?::\s*)?|!\[[^][\n]*\]\([^()\n]*\)|\[image: [^][\n]*\]|<!-- .{0,80}? -->")
_SCRIPT = re.compile(r"([~^])(?<=[^\s\\].)\\?([-\u2212+]?\d{1,9})\1")
_SCRIPTS = {"^": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻", "~": "₀₁₂₃₄₅₆₇₈₉₊₋₋"}
_BLANK_LINES = re.compile(r"\n\n\n+")
_TABLE = re.compile(r"^(\|.*\n)(\|[-: |]+\n)((?:\|.*\n)*)", re.MULTILINE)
_HIDDEN_SHEET = re.compile(r"^## .* \(hidden\)\n(?:(?!## ).*\n)*", re.MULTILINE)


def tidied(markdown: str) -> str:
    pieces, done = [], 0
    for found in _VERBATIM.finditer(markdown):
        pieces += [_rendered(markdown[done : found.start()]), found[0].replace("\ue001", "$")]
        done = found.end()
    return "".join([*pieces, _rendered(markdown[done:])]).strip()


def _rendered(text: str) -> str:
    text = _STRUCTURAL.sub(r"\\\\\\", _SCRIPT.sub(_script, _APPARATUS.sub("", text.replace("  \n", "\n"))))
    return _BLANK_LINES.sub("\n\n", plain(text))


def _script(found: re.Match[str]) -> str:
    return found[2].translate(str.maketrans("0123456789+-\u2212", _SCRIPTS[found[1]]))


def tidied_sheets(markdown: str) -> str:
    """Leaves out hidden sheets and empty rows, and moves a title from the header's place to above the table."""
    return _TABLE.sub(_sheet, _HIDDEN_SHEET.sub("", markdown))


def _sheet(table: re.Match[str]) -> str:
    rows = [row for row in (table[1], *(f"{row}\n" for row in table[3].split("\n"))) if row.strip("| \n")]
    above = next((number for number, row in enumerate(rows[:30]) if " | " in row.strip("| \n")), 0)
    titles = (row.strip("| \n") + "\n\n" for row in rows[:above])
    return "".join([*titles, rows[above], table[2], *rows[above + 1 :]]) if rows else ""
