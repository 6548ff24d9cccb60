"""The sets of questions, their tables, and how a ranking is scored."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import build_seconds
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

    def questions(self, name: str) -> list[dict[str, Any]]:
        """Returns the split's questions that some document answers. A conversation's turn is asked as rewritten."""
        records = records_in(self.data / "questions" / name / "questions.jsonl.zst")
        own = (record for record in records if zlib.crc32(record["id"].encode()) % 2 == (self.split == "test"))
        return [record | {"question": record.get("rewrite") or record["question"]} for record in own if record["gold"]]

    def built(self, name: str) -> Path:
        if not (self.out / name / MANIFEST_NAME).exists():
            build_seconds(self.corpus(name), self.out / name, *SEARCH_ONLY)
        return self.out / name


def scored(documents: Iterable[str], gold: list[str]) -> tuple[float, float]:
    """Returns nDCG@10, and whether the first hit is right. A document counts at its first passage."""
    are_right = [document in gold for document in dict.fromkeys(documents)][:DEPTH]
    ideal = sum(1 / math.log2(place + 2) for place in range(min(len(set(gold)), DEPTH)))
    return sum(right / math.log2(place + 2) for place, right in enumerate(are_right)) / ideal, any(are_right[:1])
