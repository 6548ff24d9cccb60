"""Runs a model over a table's held-out text or the user's own, and stores what was fitted beside the table."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

from gramtable.decoding.step import WHOLE
from gramtable.engines.transformers.architecture import checked_layer
from gramtable.engines.transformers.identity import weight_signature
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.calibration.control import fit_controls
from gramtable_pipeline.calibration.embedding_map import fit_embedding_map
from gramtable_pipeline.calibration.exit import ExitFit
from gramtable_pipeline.calibration.intervals import ENOUGH_DOCUMENTS, interval, resampled_means
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.calibration.views import Fit, Fitter
from gramtable_pipeline.calibration.vocabulary import fit_vocabulary
from gramtable_pipeline.config import CalibrateConfig
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.writing.files import write_file
from gramtable_schemas.calibration import Calibration, encode_calibration


def calibrate(
    model: Any,
    reader: PhraseReader,
    config: CalibrateConfig,
    step: progress.Activity,
    documents: Iterable[Document] | None = None,
) -> Calibration:
    """Fits on the user's `documents`, or else on the table's held-out text."""
    check_tokenizer(model, reader)
    exit_layer = checked_layer(model, config.exit_layer, "calibrate.exit_layer")
    exit_fit = None if exit_layer is None else ExitFit(model, exit_layer)
    with exit_fit.watching() if exit_fit else nullcontext():
        recording = Recording(model, reader, config.max_tokens, step, documents)
    arrays = fit_vocabulary(recording)
    whole = Fitter(recording, arrays, bool(reader.dim)).fit(WHOLE)
    arrays |= whole.arrays
    if documents is not None:  # the table doesn't keep this text, so an evaluation could not fit them later
        arrays |= fit_controls(recording, arrays)
    if reader.dim:
        arrays["embedding_map"] = fit_embedding_map(model, reader)
    if exit_fit:
        arrays["exit_head"] = exit_fit.solve().numpy()
    figures = {
        **asdict(config),
        "text": "held_out" if documents is None else "input",
        "tokens": recording.tokens,
        "repeated_share": recording.repeated_share,
        "vector_strength": float(arrays.get("strengths", [0])[-1]),
        **_gain_of(whole),
    }
    calibration = Calibration(reader.manifest.fingerprint, model.name_or_path, weight_signature(model), figures, arrays)
    write_file(reader.generation.folder / calibration.file_name, encode_calibration(calibration))
    step.result = f"{recording.tokens:,} {'held-out tokens' if documents is None else 'tokens of the input'}"
    return calibration


def _gain_of(fit: Fit) -> dict[str, Any]:
    """Sums up a fit on the documents that were kept from it. The interval is of the perplexity's relative change."""
    bounds = None
    if len(fit.tokens) >= ENOUGH_DOCUMENTS:
        bounds = list(map(math.expm1, interval(resampled_means(fit.losses - fit.bare_losses, fit.tokens))))
    return {
        "bare_perplexity": math.exp(fit.bare_losses.sum() / fit.tokens.sum()),
        "memory_perplexity": math.exp(fit.losses.sum() / fit.tokens.sum()),
        "interval": bounds,
        "checked_documents": len(fit.tokens),
        "checked_tokens": int(fit.tokens.sum()),
    }
