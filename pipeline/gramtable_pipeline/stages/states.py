"""Chunks → the model's state after each.

A state is megabytes, so none passes through Spark: a task reads one shard's chunks, and writes that shard's file.
"""

import functools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from gramtable.storage.locations import Location
from gramtable_pipeline.config import Config
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.frames import write_shards, written_parts
from gramtable_pipeline.stages.sinks import Files
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.store.files import describe_file, remove_drafts, write_file
from gramtable_pipeline.store.shards import in_extents, rows_per_shard, write_blocks
from gramtable_pipeline.store.work import Output
from gramtable_schemas.arrays import Array
from gramtable_schemas.manifest import BlockShard, File
from gramtable_schemas.states import StateFormat, decode_chunk, encode_state


def _run_model(context: Context) -> dict[str, Any]:
    """Writes the table's shards of states to the work folder, keeping those that an earlier run finished."""
    state_format: StateFormat = context.external
    folder, count, batch_size = context.folder, context.counts("chunk")["chunks"], context.config.states.batch_size
    device = context.config.device

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        if not (entry := _finished_shard(folder, shard)):
            tokens = [decode_chunk(record)[0] for record in rows.sort_by("id")["chunk"].to_pylist()]
            states = _states_of(tokens, state_format, batch_size, gpus.granted(device))
            entry = write_blocks(folder, "states", shard, in_extents(states, state_format.row_bytes))
            write_file(folder / f"{shard}.json", json.dumps(asdict(entry)).encode())
        return {"states": entry}

    size = rows_per_shard(count, state_format.row_bytes)
    tasks = gpus.tasks_for(context.build.spark, device, -(-count // size))
    with context.build.for_executors(folder):
        parts = written_parts(write_shards(context.read("chunk"), F.expr(f"id div {size}"), tasks, write))
    remove_drafts(folder)
    return {"states": count, "shards": parts["states"], "format": asdict(state_format)}


def _finished_shard(folder: Location, shard: int) -> BlockShard | None:
    with suppress(OSError, ValueError, TypeError):
        entry = BlockShard(**json.loads((folder / f"{shard}.json").read_bytes()))
        if describe_file(folder / entry.name).checksum == entry.checksum:
            return entry
    return None


def _states_of(
    chunks: list[tuple[int, ...]], state_format: StateFormat, batch_size: int, device: str
) -> Iterator[Array]:
    import torch

    from gramtable.states.binding import check_bound
    from gramtable.states.running import read

    model = _load(state_format.model, json.dumps(state_format.weights), device)
    check_bound(model, state_format, "The table being built")
    for _, alike in groupby(chunks, len):
        for batch in torch.tensor(list(alike)).split(batch_size):
            for state in read(model, batch, state_format.layers):
                yield encode_state(state, state_format)[None]


@functools.lru_cache(maxsize=1)
def _load(name: str, _version: str, device: str) -> Any:
    from gramtable.pretrained.models import load_model

    return load_model(name, device, "float32")


def _state_format(build: Build) -> StateFormat:
    from gramtable.pretrained.models import load_model
    from gramtable.states.binding import format_for

    config = build.config
    return format_for(load_model(config.model, "cpu"), config.states.dtype, config.states.layers)


def _check(config: Config) -> None:
    from gramtable.pretrained.models import load_model_config
    from gramtable.states.running import check_recurrent

    check_recurrent(load_model_config(config.model), config.model)


def _is_whole(output: Output) -> bool:
    """Checks every shard's checksum. The shards are linked into tables, so damage to a table is damage to them."""
    return all(_finished_shard(output.path, shard) for shard in range(len(output.counts["shards"])))


STAGE = Stage(
    name="states",
    version=1,  # also of the runtime's code that reads a model's states
    inputs=("chunk",),
    external=_state_format,  # which has the weights' checksums, and the settings that shape a state
    check=_check,
    steps=("reading chunks",),
    run=_run_model,
    output=Files(_is_whole),
)
