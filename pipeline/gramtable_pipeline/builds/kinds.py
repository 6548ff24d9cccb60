"""The stages of each kind of table. They run in this order, unless their inputs ask for another."""

from typing import Any

from gramtable_pipeline.builds.runner import in_order, stages_to_run
from gramtable_pipeline.config import Config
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
    publish,
    rank,
    scorer,
    select,
    states,
    tokenize,
    write,
    write_states,
)
from gramtable_pipeline.stages.stage import Stage
from gramtable_schemas.manifest import Manifest

CORPUS: list[Stage[Any]] = [ingest.STAGE, tokenize.STAGE, select.STAGE]

KINDS: dict[str, list[Stage[Any]]] = {
    "phrases": [
        *CORPUS,
        *(entities.STAGE, mine.STAGE, rank.STAGE, embed.STAGE),
        *(passages.STAGE, postings.STAGE, dense.STAGE),
        *(write.STAGE, scorer.STAGE, calibrate.STAGE),
    ],
    "states": [*CORPUS, chunk.STAGE, keys.STAGE, states.STAGE, write_states.STAGE],
}


def stages_for(config: Config, published: Manifest | None, last: str | None) -> list[Stage[Any]]:
    """Lists a build's stages up to `last`. Those that an early generation needs go first, if there is to be one."""
    if config.kind != "phrases":
        return stages_to_run(KINDS[config.kind], config, last)
    stages = stages_to_run(KINDS["phrases"], config, "scorer" if last == "write" else last)
    is_slow = config.recall.enabled or config.embed.max_vectors or config.ingest.held_out != 0
    if write.STAGE in stages and is_slow and not published:
        early = publish.FIRST
    elif write.STAGE in stages and config.recall.enabled and published and published.origins:
        early = publish.update_of(published)
    else:
        return stages
    return [stage for stage in in_order([early, *KINDS["phrases"]]) if stage is early or stage in stages]
