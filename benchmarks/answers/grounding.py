"""Which turns get passages, and whether those are the right ones. No language model runs."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import gramtable
from benchmarks.common import build_seconds
from benchmarks.parts import Row
from benchmarks.search.sets import SEARCH_ONLY, Setup
from gramtable_schemas.manifest import MANIFEST_NAME

HEADING = ["Turns", "Default", "With no reranker or vectors"]
LEFT_OUT = {"nq": 200, "xquad-de": 60}  # questions whose documents a second table lacks
_REWORDINGS = (
    "Can you say that more simply?",
    "Shorter, please.",
    "Put it in bullet points.",
    "Translate that into French.",
)
_REWORDED = 20


def asked(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def without_answers(setup: Setup, name: str) -> Path:
    if not ((out := setup.out / f"{name}-without-{setup.split}") / MANIFEST_NAME).exists():
        gold = sorted({document for own in setup.questions(name)[: LEFT_OUT[name]] for document in own["gold"]})
        build_seconds(setup.corpus(name), out, *SEARCH_ONLY, f"ingest.exclude_ids={json.dumps(gold)}")
    return out


@contextmanager
def _opened(folder: Path, has_models: bool) -> Iterator[gramtable.Table]:
    with gramtable.open(folder) as table:
        if not has_models:
            table.reader.searcher.best_way = "words", ""
        yield table


def _share(outcomes: Iterable[object]) -> str:
    return f"{np.mean(list(map(bool, outcomes))):.1%}"


def gate(setup: Setup) -> list[Row]:
    def row(label: str, folder: Path, questions: list[dict[str, Any]], is_wanted: bool, strict: bool = False) -> Row:
        shares = []
        for has_models in (True, False):
            with _opened(folder, has_models) as table:
                shares.append(
                    _share(
                        bool(table.ground(asked(own["question"]), strict=strict).sources) == is_wanted
                        for own in questions
                    )
                )
        return [f"{label}, of {len(questions)}", *shares]

    rows = [
        row("`instructions` that pass through, on `aws`", setup.built("aws"), setup.records("instructions"), False),
        row("`aws` questions that get passages", setup.built("aws"), setup.questions("aws"), True),
    ]
    for name, count in LEFT_OUT.items():
        questions = setup.questions(name)
        rows += [
            row(f"`{name}` questions that get passages", setup.built(name), questions[:300], True),
            row("The same under `--strict`", setup.built(name), questions[:count], True, True),
            row(
                "Declined under `--strict`, their documents left out",
                without_answers(setup, name),
                questions[:count],
                False,
                True,
            ),
        ]
    return rows


def _finds(table: gramtable.Table, turn: dict[str, Any], text: str, history: Iterable[dict[str, Any]] = ()) -> bool:
    return any(passage.document in turn["gold"] for passage in table.ground([*history, *asked(text)], 3).sources)


def follow_ups(setup: Setup) -> list[Row]:
    """A turn that gets no passages counts as a miss."""
    turns = [own for own in setup.records("mtrag") if own["history"] and own["gold"]]
    rewritten, cells = [own for own in turns if own.get("rewrite")], dict[str, list[str]]()
    for has_models in (True, False):
        with _opened(setup.built("mtrag"), has_models) as table:
            whole = {own["id"]: _finds(table, own, own["question"], own["history"]) for own in turns}
            alone, by = (
                {own["id"]: _finds(table, own, own["question"]) for own in turns},
                table.reader.searcher.best_way[0],
            )
            searched = (
                {found.document for found in table.search(own["rewrite"], by=by)} & {*own["gold"]} for own in rewritten
            )
            for label, outcomes in {
                f"`mtrag`, {len(turns)} later turns: the right passage in the first three": whole.values(),
                "The same, from the last turn alone": alone.values(),
                f"The {len(rewritten)} that the set has rewritten": (whole[own["id"]] for own in rewritten),
                "The same, from their last turn alone": (alone[own["id"]] for own in rewritten),
                "The same, from the set's rewriting": (_finds(table, own, own["rewrite"]) for own in rewritten),
                "A plain search for that rewriting, which never declines": searched,
            }.items():
                cells.setdefault(label, []).append(_share(outcomes))
        with _opened(setup.built("nq"), has_models) as table:
            kept = []
            for number, own in enumerate(setup.questions("nq")[:_REWORDED]):
                chat = [*asked(own["question"]), {"role": "assistant", "content": own["answers"][0]}]
                rewording = asked(_REWORDINGS[number % len(_REWORDINGS)])
                kept.append(table.ground([*chat, *rewording]).sources == table.ground(chat[:1]).sources)
            cells.setdefault(f"Requests to reword that keep their sources, of {_REWORDED}", []).append(_share(kept))
    return [[label, *own] for label, own in cells.items()]
