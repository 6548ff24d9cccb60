"""The controls of an evaluation: a table of single tokens alone, and vectors that belong to other phrases.

They are fitted as the table itself is, so that the comparison is fair.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gramtable.decoding.step import View
from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.calibration.views import Fitter
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration

_PREFIX = "control_"
_PRIME = 2**31 - 1


def control_view(reader: PhraseReader) -> View:
    rows = max(1, len(reader.vector_store or ()))
    return View(
        ids_by_order=lambda ids: np.where(np.arange(ids.shape[1]) == 0, ids, -1),
        slots=lambda slots: np.where(slots >= 0, (slots.astype(np.int64) + 1) * _PRIME % rows, -1),
    )


def fit_controls(recording: Recording, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Fits the controls' own arrays, beside the table's `arrays`."""
    fit = Fitter(recording, arrays, bool(recording.reader.dim)).fit(control_view(recording.reader))
    return {_PREFIX + name: array for name, array in fit.arrays.items()}


def control_arrays(model: Any, reader: PhraseReader, calibration: Calibration) -> dict[str, Array]:
    """Returns the arrays that the controls decode with. They are fitted now, unless the calibration has them."""
    arrays = dict(calibration.arrays)
    if f"{_PREFIX}scorer" not in arrays:
        with progress.timed("controls") as activity:
            arrays |= fit_controls(Recording(model, reader, calibration.figures["max_tokens"], activity), arrays)
    return arrays | {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
