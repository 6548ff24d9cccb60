"""Span precision and recall of both entity modes on a CoNLL file, such as WikiGold. Labels' types are ignored."""

import argparse
import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path

from gramtable.output.wording import columns
from gramtable_pipeline.config import MineConfig
from gramtable_pipeline.entities import evidence, tagger
from gramtable_pipeline.entities.judging import ENTITY, judge_beginnings
from gramtable_pipeline.entities.spans import capitalised_spans
from gramtable_pipeline.entities.words import PIECE, Words

Span = tuple[int, int, int]  # sentence, start, stop
_CLINGS = re.compile(r"[,.;:!?)%]|'s|n't|'")


def sentences_of(path: Path) -> tuple[list[str], set[Span]]:
    """As people write them, with no space before punctuation. A span is a run of one label."""
    sentences: list[str] = []
    spans = set()
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        text = ""
        for label, rows in groupby((line.split() for line in block.splitlines()), key=lambda row: row[-1]):
            start = None
            for word, *_ in rows:
                text += " " * bool(text and text[-1] != "(" and not _CLINGS.fullmatch(word))
                start, text = len(text) if start is None else start, text + word
            if label != "O":
                spans.add((len(sentences), start or 0, len(text)))
        if not text.startswith("-DOCSTART-"):
            sentences.append(text)
    return sentences, spans


def fast_spans(sentences: list[str]) -> Iterator[Span]:
    """The capitalised spans that are judged entities, with these sentences as the corpus and no least count."""
    words = Words.of(sentences)
    totals = evidence.summed([*evidence.word_evidence(words), evidence.capital_evidence(words)])
    entities = {row["text"] for row in judge_beginnings(totals, 1).to_pylist() if row["kind"] == ENTITY}
    pieces = list(PIECE.finditer("\n".join(["", *sentences, ""])))
    firsts = list(accumulate((len(sentence) + 1 for sentence in sentences), initial=1))
    numbers = list(accumulate((piece[0] == "\n" for piece in pieces), initial=-1))
    spans, _ = capitalised_spans(words)
    for start, length, text in zip(*spans, words.spell(spans).to_pylist(), strict=True):
        if text in entities:
            first = firsts[numbers[start]]
            yield numbers[start], pieces[start].start() - first, pieces[start + length - 1].end() - first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conll", type=Path)
    sentences, gold = sentences_of(parser.parse_args().conll)
    rows = [("mode", "precision", "recall", "F1")]
    for mode, spans in (
        ("fast", fast_spans(sentences)),
        ("model", tagger.tag(MineConfig.entity_model, sentences, "cpu")),
    ):
        found = set(spans)
        right = len(found & gold)
        scores = right / len(found), right / len(gold), 2 * right / (len(found) + len(gold))
        rows.append((mode, f"{scores[0]:.3f}", f"{scores[1]:.3f}", f"{scores[2]:.3f}"))
    print(f"{len(sentences):,} sentences, {len(gold):,} spans\n{columns(rows)}")


if __name__ == "__main__":
    main()
