"""The stages that find a hashed matrix's hot rows."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.dataset as ds

from gramtable_pipeline.builds.corpus import CorpusBuild
from gramtable_pipeline.stages import profile
from gramtable_pipeline.store.work import Output, fingerprint
from gramtable_schemas import stages as schemas
from gramtable_schemas.arrays import Array
from gramtable_schemas.hashing import Hashing
from gramtable_schemas.keys import ID_DTYPE


class ProfileBuild(CorpusBuild):
    def __init__(self, hashing: Hashing, most_rows: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.hashing, self.most_rows = hashing, most_rows

    @cached_property
    def grams(self) -> Output:
        vocab_size, tokens = self.vocabulary.info.vocab_size, self.select.counts["tokens"]
        return self._stage(
            "grams",
            fingerprint(self.select.fingerprint, self.hashing),
            lambda: profile.grams(self._counted(), self.hashing, vocab_size, tokens, self.sizing),
            lambda grams: profile.count_grams(grams, self.hashing),
        )

    @cached_property
    def touches(self) -> Output:
        counts = self.grams.counts
        return self._stage(
            "touches",
            fingerprint(self.grams.fingerprint),
            lambda: profile.touches(self._read(schemas.GRAMS, self.grams), self.hashing, counts["ngrams"], self.sizing),
            lambda touches: profile.count_touches(touches, self.hashing, counts["by_order"]),
        )

    @cached_property
    def hottest(self) -> Output:
        return self._stage(
            "hottest",
            fingerprint(self.touches.fingerprint, self.most_rows),
            lambda: profile.hottest(self._read(schemas.TOUCHES, self.touches), self.most_rows, self.sizing),
            profile.count_hottest,
        )

    def hot_ids(self) -> Array:
        """By slot. They come to the driver, at 4 bytes each, because it is the one that reads the checkpoint."""
        ids = np.empty(self.hottest.counts["hot_rows"], ID_DTYPE)
        for batch in ds.dataset(self.hottest.folder).to_batches(["slot", "row"]):
            ids[batch["slot"].to_numpy()] = batch["row"].to_numpy()
        return ids

    def counts(self) -> dict[str, Any]:
        return self._corpus_counts() | {"profile": self.touches.counts | self.hottest.counts}
