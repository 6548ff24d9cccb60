"""The stages of each kind of table. They run in this order, unless their inputs ask for another."""

from dataclasses import replace
from typing import Any

from gramtable_pipeline.builds.runner import in_order, stages_to_run
from gramtable_pipeline.config import Config
from gramtable_pipeline.stages import (
    calibrate,
    dense,
    embed,
    entities,
    ingest,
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
    "states": [
        *CORPUS,
        mine.STAGE,
        rank.STAGE,
        passages.STAGE,
        postings.STAGE,
        dense.STAGE,
        states.STAGE,
        write.WITH_STATES,
    ],
}


def stages_for(config: Config, published: Manifest | None, last: str | None) -> list[Stage[Any]]:
    """Lists a build's stages up to `last`. Those that an early generation needs go first, if there is to be one."""
    listed = KINDS[config.kind]
    stages = stages_to_run(listed, config, "scorer" if last == "write" and scorer.STAGE in listed else last)
    is_slow = config.recall.enabled or config.embed.max_vectors or config.ingest.held_out != 0
    writes = any(stage.name == "write" for stage in stages)
    if writes and is_slow and not published:
        early = publish.FIRST
    elif writes and config.recall.enabled and published and published.origins:
        early = publish.update_of(published)
    else:
        return stages
    return [stage for stage in in_order([early, *listed]) if stage is early or stage in stages]


def for_kind(config: Config) -> Config:
    """A table of states needs passages, and counts phrases only for drafts."""
    if config.kind != "states":
        return config
    return replace(
        config,
        ingest=replace(config.ingest, held_out=0),
        mine=replace(config.mine, entities="none"),
        embed=replace(config.embed, max_vectors=0),
        recall=replace(config.recall, enabled=True),
    )
