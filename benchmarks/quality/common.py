"""The data, the tables and the rows that the parts share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gramtable
from benchmarks.common import build_seconds
from gramtable.engines.attachment import overridden
from gramtable.output import progress
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.config import CalibrateConfig, Config
from gramtable_pipeline.evaluation.text import Text
from gramtable_pipeline.evaluation.text_table import change_of
from gramtable_pipeline.sources.document import Document

MODEL = Config().model
DOCUMENTS, TOKENS = 64, 192
SHORT_CALIBRATION = CalibrateConfig(max_tokens=16_384)  # for all but the headline, so that two cores can finish

Row = list[str]  # what was measured, the figure before, the figure after, and the change


@dataclass(frozen=True)
class Setup:
    data: Path
    out: Path

    def documents(self, corpus: str, split: str) -> Iterator[Document]:
        """For arXiv the abstract alone, with its whitespace folded."""
        with (self.data / corpus / f"{split}.jsonl").open(encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                yield Document("", "", " ".join(record["abstract"].split()) if corpus == "arxiv" else record["text"])

    def text(self, model: Any, table: gramtable.Table, corpus: str = "arxiv", split: str = "test") -> Text:
        return Text(model, table, self.documents(corpus, split), DOCUMENTS, TOKENS)

    def build(self, corpus: str, *settings: str) -> float:
        """Returns the seconds that the command took."""
        return build_seconds(self.data / corpus / "train", self.out / corpus, "recall.enabled=false", *settings)

    def table(self, corpus: str = "arxiv") -> gramtable.Table:
        return gramtable.open(self.out / corpus)


def calibrate_briefly(model: Any, table: gramtable.Table) -> None:
    with progress.timed("calibrate") as step:
        calibrate(model, table.reader, SHORT_CALIBRATION, step)


@contextmanager
def layers_run_once(model: Any) -> Iterator[None]:
    """Variants that act only at the head see the same hidden states, so each input's are kept."""
    kept: dict[tuple[Any, ...], Any] = {}

    def forward(bare: Any, input_ids: Any, **arguments: Any) -> Any:
        key = input_ids.shape, input_ids.cpu().numpy().tobytes()
        if key not in kept:
            kept[key] = bare(input_ids=input_ids, **arguments | {"use_cache": False})
        return kept[key]

    with overridden(model.get_decoder(), forward=partial(forward, model.get_decoder().forward)):
        yield


def row(label: str, figures: Mapping[str, Any], metric: str = "perplexity") -> Row:
    figure, form = figures[metric], "{:.2f}" if metric == "perplexity" else "{:.1%}"
    return [label, form.format(figure["bare"]), form.format(figure["memory"]), change_of(metric, figure)]
