"""Figures and untrusted text, made fit to print."""

from collections.abc import Callable, Mapping, Sequence
from unicodedata import category, east_asian_width


def describe(counts: Mapping[str, object]) -> str:
    """Puts counts into words: `{"held_out": 1200}` reads "1,200 held out"."""
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if isinstance(n, int) and n)


def printable(text: str, quoted: Callable[[str], str] = repr) -> str:
    """Escapes control characters, so that text from a corpus or a model can't drive the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else quoted(character)[1:-1] for character in text)


def citation(source: str, document: str, title: str) -> str:
    """Names a passage's source, and its document's ID and title where they add something."""
    return printable(", ".join(dict.fromkeys(filter(None, (source, document, title and f'"{title}"')))))


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths)).rstrip() for row in rows)


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))


def _width(text: str) -> int:
    """Counts a text's columns in a terminal, where a Chinese character takes two and a combining accent none."""
    return sum(0 if category(each) == "Mn" else 1 + (east_asian_width(each) in ("W", "F")) for each in text)


def perplexity_change(bare: float, memory: float) -> str:
    return f"{bare:.2f} without the memory, {memory:.2f} with it ({memory / bare - 1:+.1%})"
