"""The corpus, the questions and the tables that the parts share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard
from transformers import AutoModelForCausalLM

import gramtable
from benchmarks.common import build_seconds, texts_in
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
    dtype: str = "bfloat16"  # of the models that answer

    def model(self, name: str) -> Any:
        return AutoModelForCausalLM.from_pretrained(name, dtype=self.dtype)

    def articles(self) -> list[Any]:
        with zstandard.open(self.data / "benchmarks/xquad.en.json.zst", "rt", encoding="utf-8") as file:
            return list(json.load(file)["data"])

    def questions(self, most: int | None = None) -> list[Question]:
        """Returns the split's questions, or so many at even steps."""
        questions = list(questions_in(self.articles()[self.split == "test" :: 2]))
        return [questions[number * len(questions) // most] for number in range(most)] if most else questions

    def table(self, name: str = "mixed") -> gramtable.Table:
        return gramtable.open(self.built(name))

    def built(self, name: str = "mixed") -> Path:
        """Builds a table with default settings, unless it is there.

        "arxiv" lacks the questions' paragraphs, and "tenth" has them with a tenth of the unrelated text of "mixed".
        """
        if not (self.out / name / MANIFEST_NAME).exists():
            sources = [self.data / "arxiv/train"]
            if name != "arxiv":
                sources.append(self.data / "wikipedia/train/part-0.jsonl.zst")
                sources = [*([self._tenth_of(sources)] if name == "tenth" else sources), self._answers()]
            build_seconds(sources, self.out / name, f"work={self.out / 'work'}")
        return self.out / name

    def _tenth_of(self, sources: list[Path]) -> Path:
        return self._written("tenth.jsonl", [text for source in sources for text in texts_in(str(source))[::10]])

    def _answers(self) -> Path:
        """Writes XQuAD's paragraphs and SciQ's support texts, each as a document with no title."""
        texts = [paragraph["context"] for article in self.articles() for paragraph in article["paragraphs"]]
        texts += [record["support"] for record in records_in(self.data / "benchmarks/sciq_validation.jsonl.zst")]
        return self._written("answers.jsonl", texts)

    def _written(self, name: str, texts: list[str]) -> Path:
        path = self.out / name
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts if text))
        return path
