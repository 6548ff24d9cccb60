"""Long benchmarks run in parts, and keep each part's rows so that a second run goes on where the first stopped."""

import argparse
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

Row = list[str]
Setup = TypeVar("Setup")


def parser_for(parts: Collection[str], out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Runs the parts that have no result yet, and prints all results.")
    parser.add_argument("data", type=Path, help="holds arxiv/, wikipedia/ and benchmarks/")
    parser.add_argument("--out", type=Path, default=Path(out), help="remove a part's file here to run it again")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    return parser


def rows_of(part: Callable[[Setup], list[Row]], setup: Setup, kept: Path) -> list[Row]:
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(part(setup), indent=1))
    return list(json.loads(kept.read_text()))


def print_table(heading: Row, *rows: Row) -> None:
    """Prints it as Markdown."""
    lines = (f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
    print("".join(lines), flush=True)
