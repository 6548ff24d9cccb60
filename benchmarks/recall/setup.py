"""The corpus, the questions and the tables that the parts share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard
from transformers import AutoModelForCausalLM

import gramtable
from benchmarks.common import build_seconds
from benchmarks.quality.tasks import records_in
from gramtable_pipeline.evaluation.questions import Question, questions_in
from gramtable_schemas.manifest import MANIFEST_NAME

BASE, LARGER, INSTRUCT = (f"HuggingFaceTB/SmolLM2-{size}" for size in ("135M", "360M", "135M-Instruct"))

Row = list[str]  # what was measured: bare, with the memory, and with the best passage in the prompt


@dataclass(frozen=True)
class Setup:
    data: Path
    out: Path
    split: str  # XQuAD's even articles are dev, and its odd ones test

    def articles(self) -> list[Any]:
        with zstandard.open(self.data / "benchmarks/xquad.en.json.zst", "rt", encoding="utf-8") as file:
            return list(json.load(file)["data"])

    def questions(self, most: int | None = None) -> list[Question]:
        """Returns the split's questions, or so many at even steps."""
        questions = list(questions_in(self.articles()[self.split == "test" :: 2]))
        return [questions[number * len(questions) // most] for number in range(most)] if most else questions

    def table(self, name: str = "mixed") -> gramtable.Table:
        """Builds a table with default settings, unless it is there. "arxiv" lacks the questions' paragraphs."""
        if not (self.out / name / MANIFEST_NAME).exists():
            sources = [self.data / "arxiv/train"]
            if name == "mixed":
                sources += [self.data / "wikipedia/train/part-0.jsonl.zst", self._answers()]
            build_seconds(sources, self.out / name, f"work={self.out / 'work'}")
        return gramtable.open(self.out / name)

    def _answers(self) -> Path:
        """Writes XQuAD's paragraphs and SciQ's support texts, each as a document with no title."""
        texts = [paragraph["context"] for article in self.articles() for paragraph in article["paragraphs"]]
        texts += [record["support"] for record in records_in(self.data / "benchmarks/sciq_validation.jsonl.zst")]
        path = self.out / "answers.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts if text))
        return path


def half_model(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
