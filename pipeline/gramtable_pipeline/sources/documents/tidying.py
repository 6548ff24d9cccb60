"""Keeps the headings, tables, lists and code of a converter's Markdown, and drops what would only break up phrases."""

import re

# Each pattern opens with one of a few characters, which makes searching for it many times as fast.
_VERBATIM = re.compile(
    r"``(?<![^\n ]``)(`+).*\n(?s:.*?)\n *``\1$|`(?<!\\`)[^`\n]+`|\$\$.*\$\$$|\ue001[^\ue001]*\ue001", re.M
)
# An escape stays where it keeps text from being a heading, a fence or a cell's border.
_ESCAPE = re.compile(r"\\(?!(?<![^\n]\\)(?:#+ |\\?`\\?`)|\|.{0,5000}(?:\|$|\Z))([!-/:-@\[-`{-~])", re.M)
_APPARATUS = re.compile(r"\[\^\d+\](?::\s*)?|!\[[^][\n]*\]\([^()\n]*\)|\[image: [^][\n]*\]")
_LINK = re.compile(r"\[(?<!\\\[)([^][\n]*)\]\((?:[a-z]+:|[#/.])[^\s()]*(?:\([^\s()]*\)[^\s()]*)?\)")
_EMPHASIS = {
    mark: re.compile(rf"({re.escape(mark)})(?<!\\{re.escape(mark)})(?=\S)(.{{1,5000}}?)(?<=[^\s\\])\1")
    for mark in ("**", "*", "__", "==", "~~")
}
STARS, EVERY_MARK = ("**", "*"), tuple(_EMPHASIS)
_SCRIPT = re.compile(r"([~^])(?<=[^\s\\].)\\?([-\u2212+]?\d{1,9}|st|nd|rd|th)\1")
_SCRIPTS = {"^": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻", "~": "₀₁₂₃₄₅₆₇₈₉₊₋₋"}
_BLANK_LINES = re.compile(r"\n\n\n+")
_TABLE = re.compile(r"^(\|.*\n)(\|[-: |]+\n)((?:\|.*\n)*)", re.MULTILINE)
_HIDDEN_SHEET = re.compile(r"^## .* \(hidden\)\n(?:(?!## ).*\n)*", re.MULTILINE)


def tidied(markdown: str, marks: tuple[str, ...] = STARS) -> str:
    """`marks` are those of emphasis that the format gives rise to. xberg doesn't escape the same signs in the text."""
    pieces, done = [], 0
    for found in _VERBATIM.finditer(markdown):
        pieces += [_rendered(markdown[done : found.start()], marks), found[0].replace("\ue001", "$")]
        done = found.end()
    return "".join([*pieces, _rendered(markdown[done:], marks)]).strip()


def _rendered(text: str, marks: tuple[str, ...]) -> str:
    text = _SCRIPT.sub(_script, _LINK.sub(r"\1", _APPARATUS.sub("", text.replace("  \n", "\n"))))
    for mark in marks:
        text = _EMPHASIS[mark].sub(_unstressed, text)
    return _BLANK_LINES.sub("\n\n", _ESCAPE.sub(r"\1", text))


def _unstressed(found: re.Match[str]) -> str:
    """Leaves a product such as 5*3*2, and a line to be filled in."""
    is_product = found[1] == "*" and found.string[found.start() - 1 : found.start()].isalnum()
    return found[0] if is_product or not found[2].strip(found[1]) else found[2]


def _script(found: re.Match[str]) -> str:
    return found[2].translate(str.maketrans("0123456789+-\u2212", _SCRIPTS[found[1]]))


def tidied_sheets(markdown: str) -> str:
    """Leaves out hidden sheets and empty rows, and moves a title from the header's place to above the table."""
    return _TABLE.sub(_sheet, re.sub(r"\\([\\<>])", r"\1", _HIDDEN_SHEET.sub("", markdown)))


def _sheet(table: re.Match[str]) -> str:
    rows = [row for row in (table[1], *(f"{row}\n" for row in table[3].split("\n"))) if row.strip("| \n")]
    above = next((number for number, row in enumerate(rows[:6]) if " | " in row.rstrip("| \n")), 0)
    titles = (row.strip("| \n") + "\n\n" for row in rows[:above])
    return "".join([*titles, rows[above], table[2], *rows[above + 1 :]]) if rows else ""
