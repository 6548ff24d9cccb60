"""Figures and untrusted text, made fit to print."""

from collections.abc import Mapping, Sequence


def describe(counts: Mapping[str, object]) -> str:
    """`{"held_out": 1200}` reads "1,200 held out"."""
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if isinstance(n, int) and n)


def printable(text: str) -> str:
    """Text from a corpus or a model must not drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def perplexity_change(bare: float, memory: float) -> str:
    return f"{bare:.2f} without the memory, {memory:.2f} with it ({memory / bare - 1:+.1%})"
