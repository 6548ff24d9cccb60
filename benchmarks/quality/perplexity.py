"""The arXiv table's parts and their controls, the papers' injections, a larger model, and other text."""

from contextlib import nullcontext
from functools import partial

import gramtable
from benchmarks.quality.common import MODEL, SHORT_CALIBRATION, Row, Setup, calibrate_briefly, layers_run_once, row
from gramtable.pretrained.models import load_model
from gramtable_pipeline.evaluation.text import evaluate_text
from gramtable_pipeline.evaluation.variants import CONTROL_OF, Variants, ablations, with_and_without

LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M"


def methods(setup: Setup) -> list[Row]:
    with setup.table() as table:
        model = load_model(MODEL)
        text, attach = setup.text(model, table), partial(gramtable.attach, model, table)
        with layers_run_once(model):
            result = evaluate_text(model, table, text, {**with_and_without(model, table), **ablations(model, table)})
            bare = text.score(model, "bare")
        inner = {
            "NGM": partial(attach, methods="ngm"),
            "TF-Engram, longest match": partial(attach, methods="tf_engram"),
            "TF-Engram, weighted sum": partial(attach, methods=gramtable.TFEngram(selection="weighted")),
            "Vectors alone, after layer 14": partial(attach, methods=("vectors", "back_off"), layer=14),
        }
        scores = text.score_all(model, inner)
    return [
        row("Next-token accuracy", result, "accuracy"),
        row(f"Completion of {result['names']} entities and terms", result, "completion"),
        *(row(f"{name.capitalize()}{' alone' * (name in CONTROL_OF)}", f) for name, f in result["ablations"].items()),
        *(row(f"{half.capitalize()} against {CONTROL_OF[half]}", f) for half, f in result["beyond_controls"].items()),
        *(row(name, text.compare(bare, score)) for name, score in scores.items()),
        ["Tokens in passages that seem to be in the corpus", "", f"{result['overlap']['copied']:.1%}", ""],
    ]


def larger(setup: Setup) -> list[Row]:
    with setup.table() as table:
        calibrate_briefly(model := load_model(LARGER_MODEL), table)
        with layers_run_once(model):
            result = evaluate_text(model, table, setup.text(model, table), with_and_without(model, table))
    return [row("SmolLM2-360M on the same table", result)]


def elsewhere(setup: Setup) -> list[Row]:
    setup.build("wikipedia", "embed.max_vectors=20000", f"calibrate.max_tokens={SHORT_CALIBRATION.max_tokens}")
    with setup.table() as arxiv, setup.table("wikipedia") as wikipedia, layers_run_once(model := load_model(MODEL)):
        text, attach = setup.text(model, arxiv, "wikipedia"), partial(gramtable.attach, model)
        variants: Variants = {
            "bare": nullcontext,
            "the arXiv table": partial(attach, arxiv),
            "the arXiv table and no back-off": partial(attach, arxiv, methods=("continuations", "vectors")),
            "the Wikipedia table": partial(attach, wikipedia),
        }
        scores = text.score_all(model, variants)
    bare = scores.pop("bare")
    return [row(f"Wikipedia with {name}", text.compare(bare, score)) for name, score in scores.items()]
