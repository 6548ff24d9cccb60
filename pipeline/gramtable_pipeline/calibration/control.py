"""The controls of an evaluation: a table of single tokens alone, and vectors that belong to other phrases.

They are fitted as the table itself is, so that the comparison is fair.
"""

from collections.abc import Mapping

import numpy as np

from gramtable.decoding.memory import View
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array

CONTROL_PREFIX = "control_"
_PRIME = 2**31 - 1


def control_view(reader: PhraseReader) -> View:
    rows = max(1, len(reader.vector_store or ()))
    return View(
        ids_by_order=lambda ids: np.where(np.arange(ids.shape[1]) == 0, ids, -1),
        slots=lambda slots: np.where(slots >= 0, (slots.astype(np.int64) + 1) * _PRIME % rows, -1),
    )


def control_arrays(arrays: Mapping[str, Array]) -> dict[str, Array]:
    own = {
        name.removeprefix(CONTROL_PREFIX): array for name, array in arrays.items() if name.startswith(CONTROL_PREFIX)
    }
    return {**arrays, **own}
