"""Runs the parts that have no result yet, and prints all results."""

import argparse
from pathlib import Path


def main() -> None:
    """Imports the parts here, because the processes whose memory is measured import this module too."""
    from benchmarks.parts import print_table, rows_of
    from benchmarks.search import million, models, quality
    from benchmarks.search.sets import Setup

    tables = (
        (quality.HEADING, (quality.peers, quality.ours)),
        (million.HEADING, (million.million,)),
        (models.HEADING, (models.codes, models.reranking)),
    )
    names = [part.__name__ for _, parts in tables for part in parts]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds questions/, arxiv/ and wikipedia/")
    parser.add_argument("--out", type=Path, default=Path("out/search"), help="remove a part's file to run it again")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    setup = Setup(arguments.data, arguments.out, arguments.split)
    for heading, parts in tables:
        kept = {
            part: setup.out / f"{part.__name__}-{setup.split}.json" for part in parts if part.__name__ in arguments.only
        }
        if kept:
            print_table(heading, *(row for part, path in kept.items() for row in rows_of(part, setup, path)))


if __name__ == "__main__":
    main()
