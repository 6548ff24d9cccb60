"""Finds a hashed matrix's hot rows, by running the stages of a profile."""

from typing import Any

import numpy as np

from gramtable_pipeline.builds.kinds import CORPUS
from gramtable_pipeline.builds.runner import run_stages, stages_to_run
from gramtable_pipeline.schemas import HOT_ROWS
from gramtable_pipeline.stages import profile
from gramtable_pipeline.stages.select import corpus_counts
from gramtable_pipeline.stages.stage import Build
from gramtable_pipeline.writing.parquet import Stripe, read_stripes
from gramtable_schemas.arrays import Array
from gramtable_schemas.hashing import Hashing
from gramtable_schemas.keys import ID_DTYPE


def hot_rows(build: Build, hashing: Hashing, most: int) -> tuple[Array, dict[str, Any]]:
    """Returns the hot rows' IDs by slot, and the counts for the manifest.

    The IDs come to the driver, at 4 bytes each, because it is the one that reads the checkpoint.
    """
    done = run_stages(stages_to_run([*CORPUS, *profile.stages(hashing, most)], build.config), build)
    (touches,), (hottest,) = done["touches"].outputs, done["hottest"].outputs
    ids = np.empty(hottest.counts["hot_rows"], ID_DTYPE)
    for batch in read_stripes(map(Stripe, hottest.files), HOT_ROWS):
        ids[batch["slot"].to_numpy()] = batch["row"].to_numpy()
    return ids, corpus_counts(done) | {"profile": touches.counts | hottest.counts}
