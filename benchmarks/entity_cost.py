"""What `mine.entities = fast` adds to a whole `gramtable build` that makes no vectors and is not calibrated."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import build_seconds


def seconds_with(corpus: str, entities: str) -> float:
    settings = (f"mine.entities={entities}", "embed.max_vectors=0", "ingest.held_out=0")
    with tempfile.TemporaryDirectory() as scratch:
        return build_seconds(corpus, Path(scratch, "table"), "recall.enabled=false", *settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rounds = [[seconds_with(arguments.corpus, mode) for mode in ("none", "fast")] for _ in range(arguments.repeats)]
    without, with_entities = map(statistics.median, zip(*rounds, strict=True))
    print(f"none {without:.1f} s, fast {with_entities:.1f} s: {with_entities / without - 1:+.0%}")


if __name__ == "__main__":
    main()
