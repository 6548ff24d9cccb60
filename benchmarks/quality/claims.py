"""Two of TF-Engram's claims, for the continuations: a larger table gains more, and exact keys beat hashed ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.quality.common import MODEL, SHORT_CALIBRATION, Row, Setup, layers_run_once, row
from gramtable.decoding.step import WHOLE, View
from gramtable.engines.transformers.attach import attach_view
from gramtable.engines.transformers.identity import calibration_for
from gramtable.output import progress
from gramtable.pretrained.models import load_model
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.calibration.views import Fitter


def _most_frequent(entries: int) -> View:
    return View(lambda ids: np.where(ids < entries, ids, -1))


def _hashed(entries: int, slots: int) -> View:
    """A slot holds the most frequent entry that falls into it. It is kind to hashing: absent phrases hit no slot."""
    _, owners, slot_of = np.unique(np.random.default_rng(0).integers(slots, size=entries), True, True)
    return View(lambda ids: np.where(ids >= 0, owners[slot_of[ids]], -1))


def run(setup: Setup) -> list[Row]:
    """Each gets a scorer of its own."""
    with setup.table() as table:
        model, reader, entries = load_model(MODEL), table.reader, len(table)
        views = {
            **{f"The top {entries // n:,} entries": _most_frequent(entries // n) for n in (100, 10)},
            f"All {entries:,} entries": WHOLE,
            **{f"All, hashed into {entries // n:,} slots": _hashed(entries, entries // n) for n in (2, 10)},
        }
        calibration = calibration_for(model, reader.generation.calibrations())
        assert calibration
        with progress.timed("calibrate") as step:
            recording = Recording(model, reader, SHORT_CALIBRATION.max_tokens, step)
            fits = list(map(Fitter(recording, calibration.arrays, with_vectors=False).fit, views.values()))
        methods, text = ("continuations", "back_off"), setup.text(model, table)
        variants = {
            name: partial(
                attach_view, model, reader, replace(calibration, arrays=calibration.arrays | fit.arrays), methods, view
            )
            for (name, view), fit in zip(views.items(), fits, strict=True)
        }
        with layers_run_once(model):
            bare, scores = text.score(model, "bare"), text.score_all(model, variants)
    return [row(name, text.compare(bare, score)) for name, score in scores.items()]
