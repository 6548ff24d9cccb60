"""The stages of each kind of table. They run in this order, unless their inputs ask for another."""

from typing import Any

from gramtable_pipeline.stages import (
    calibrate,
    chunk,
    dense,
    embed,
    entities,
    ingest,
    keys,
    mine,
    passages,
    postings,
    rank,
    select,
    states,
    tokenize,
    write,
    write_states,
)
from gramtable_pipeline.stages.stage import Stage

CORPUS: list[Stage[Any]] = [ingest.STAGE, tokenize.STAGE, select.STAGE]

KINDS: dict[str, list[Stage[Any]]] = {
    "phrases": [
        *CORPUS,
        *(entities.STAGE, mine.STAGE, rank.STAGE, embed.STAGE),
        *(passages.STAGE, postings.STAGE, dense.STAGE),
        *(write.STAGE, calibrate.STAGE),
    ],
    "states": [*CORPUS, chunk.STAGE, keys.STAGE, states.STAGE, write_states.STAGE],
}
