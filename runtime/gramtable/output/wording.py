"""Figures and untrusted text, made fit to print."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unicodedata import category, east_asian_width


def describe(counts: Mapping[str, object]) -> str:
    """Puts counts into words: `{"held_out": 1200}` reads "1,200 held out"."""
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if isinstance(n, int) and n)


def printable(text: str, quoted: Callable[[str], str] = repr) -> str:
    """Escapes control characters, so that text from a corpus or a model can't drive the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else quoted(character)[1:-1] for character in text)


def search_method(by: str, has_vectors: bool) -> str:
    if by == "reranked":
        return f"{search_method('both' if has_vectors else 'words', has_vectors)}, reranked"
    return "words and meaning" if by == "both" else by


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths)).rstrip() for row in rows)


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))


def _width(text: str) -> int:
    """Counts a text's columns in a terminal, where a Chinese character takes two and a combining accent none."""
    return sum(0 if category(each) == "Mn" else 1 + (east_asian_width(each) in ("W", "F")) for each in text)


def perplexity_change(figures: Mapping[str, Any]) -> str:
    """Puts a calibration's gain into words."""
    bare, memory = figures["bare_perplexity"], figures["memory_perplexity"]
    bounds = ", 95% interval {:+.1%} to {:+.1%}".format(*figures["interval"]) if figures.get("interval") else ""
    return f"{bare:.2f} without the memory, {memory:.2f} with it ({memory / bare - 1:+.1%}{bounds})"


def basis_of_gain(figures: Mapping[str, Any]) -> list[str]:
    """Says in sentences what a calibration's gain was measured on, and why it has no interval if it has none."""
    if "interval" not in figures:
        return ["An earlier release measured it, with repeated text and no interval. gramtable calibrate mends that."]
    count, kind = figures["checked_documents"], "held-out" if figures["text"] == "held_out" else "--input"
    measured = f"Measured on {figures['checked_tokens']:,} tokens of {count:,} {kind} document{'s' * (count > 1)}."
    sentences = [f"{measured} Repeated spans, {figures['repeated_share']:.0%} of the text, were left out."]
    if figures.get("inherited"):
        sentences.append("It was fitted to an earlier build of the table. gramtable calibrate fits it to this one.")
    if not figures["interval"]:
        sentences.append(
            "That is too few documents for an interval, so the figure is rough. "
            "gramtable eval measures it on more text."
        )
    return sentences
