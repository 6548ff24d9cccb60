"""The sets of questions, their tables, and how a ranking is scored."""

import argparse
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import build_seconds
from benchmarks.parts import Row, print_table, rows_of
from benchmarks.quality.tasks import records_in
from gramtable_schemas.manifest import MANIFEST_NAME

LANGUAGES = {"nq": "en", "aws": "en", "mtrag": "en", "scifact": "en", "xquad-de": "de", "xquad-zh": "zh"}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SEARCH_ONLY = ("mine.entities=none", "mine.max_order=1", "embed.max_vectors=0", "ingest.held_out=0")  # none bears on it
DEPTH = 10  # documents


@dataclass(frozen=True)
class Setup:
    data: Path
    out: Path
    split: str  # a question is dev if the CRC-32 of its ID is even

    def corpus(self, name: str) -> Path:
        return self.data / "questions" / name / "corpus.jsonl.zst"

    def records(self, name: str) -> list[dict[str, Any]]:
        records = records_in(self.data / "questions" / name / "questions.jsonl.zst")
        return [record for record in records if zlib.crc32(record["id"].encode()) % 2 == (self.split == "test")]

    def questions(self, name: str) -> list[dict[str, Any]]:
        """Returns the split's questions that some document answers. A conversation's turn is asked as rewritten."""
        return [own | {"question": own.get("rewrite") or own["question"]} for own in self.records(name) if own["gold"]]

    def built(self, name: str) -> Path:
        if not (self.out / name / MANIFEST_NAME).exists():
            build_seconds(self.corpus(name), self.out / name, *SEARCH_ONLY)
        return self.out / name


def run_parts(*tables: tuple[Row, Sequence[Callable[[Setup], list[Row]]]]) -> None:
    """Takes each table's heading and parts, and runs those that the command line asks for."""
    names, parser = [part.__name__ for _, parts in tables for part in parts], argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="holds questions/, arxiv/ and wikipedia/")
    parser.add_argument("--out", type=Path, default=Path("out/search"), help="remove a part's file to run it again")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    setup = Setup(arguments.data, arguments.out, arguments.split)
    for heading, parts in tables:
        if chosen := [part for part in parts if part.__name__ in arguments.only]:
            kept = (rows_of(part, setup, setup.out / f"{part.__name__}-{setup.split}.json") for part in chosen)
            print_table(heading, *(row for rows in kept for row in rows))


def scored(documents: Iterable[str], gold: list[str]) -> tuple[float, float]:
    """Returns nDCG@10, and whether the first hit is right. A document counts at its first passage."""
    are_right = [document in gold for document in dict.fromkeys(documents)][:DEPTH]
    ideal = sum(1 / math.log2(place + 2) for place in range(min(len(set(gold)), DEPTH)))
    return sum(right / math.log2(place + 2) for place, right in enumerate(are_right)) / ideal, any(are_right[:1])
