"""Measures serving, on a calibrated table with vectors and on text that it was not built from."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = ("replay", "lookups", "reads", "processor", "decoding", "prefetch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("text")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    for name in arguments.only:
        part = import_module(f"benchmarks.serving.{name}")
        print(f"\n== {part.__doc__}", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.table.parent) as scratch:  # on the table's drive
            part.run(arguments.table, arguments.text, Path(scratch))


if __name__ == "__main__":
    main()
