"""Chunks → the model's state after each.

A state is megabytes, so none passes through Spark: a task reads one shard's chunks, and writes that shard's file.
"""

import functools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.frames import ragged, write_shards
from gramtable_pipeline.store.files import describe_file, write_file
from gramtable_pipeline.store.shards import in_extents, rows_per_shard, write_blocks
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import pack_records
from gramtable_schemas.manifest import BlockShard, File
from gramtable_schemas.states import StateFormat, decode_chunk, encode_state

_CHUNKS_PER_SHARD = 1 << 16


def run_model(chunks: DataFrame, folder: Path, state_format: StateFormat, count: int, batch_size: int) -> DataFrame:
    """A shard that an earlier run has finished in `folder` is kept."""

    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        if not (entry := finished_shard(folder, shard)):
            tokens = [decode_chunk(record)[0] for record in rows.sort_by("id")["chunk"].to_pylist()]
            states = _states_of(tokens, state_format, batch_size)
            entry = write_blocks(folder, "states", shard, in_extents(states, state_format.row_bytes))
            write_file(folder / f"{shard}.json", json.dumps(asdict(entry)).encode())
        return {"states": entry}

    size = rows_per_shard(count, state_format.row_bytes)
    tasks = gpus.tasks_for(chunks.sparkSession, -(-count // size))
    return write_shards(chunks, F.expr(f"id div {size}"), tasks, write)


def finished_shard(folder: Path, shard: int) -> BlockShard | None:
    with suppress(OSError, ValueError, TypeError):
        entry = BlockShard(**json.loads((folder / f"{shard}.json").read_bytes()))
        if describe_file(folder / entry.name).checksum == entry.checksum:
            return entry
    return None


def _states_of(chunks: list[tuple[int, ...]], state_format: StateFormat, batch_size: int) -> Iterator[Array]:
    import torch

    from gramtable.states.binding import check_bound
    from gramtable.states.running import read

    model = _load(state_format.model, json.dumps(state_format.weights), gpus.granted())
    check_bound(model, state_format, "The table being built")
    for _, alike in groupby(chunks, len):
        for batch in torch.tensor(list(alike)).split(batch_size):
            for state in read(model, batch, state_format.layers):
                yield encode_state(state, state_format)[None]


@functools.lru_cache(maxsize=1)
def _load(name: str, _version: str, device: str) -> Any:
    from gramtable_pipeline.models.causal import load_exact_model

    return load_exact_model(name).to(device)


def write_chunks(chunks: DataFrame, folder: Path, count: int) -> DataFrame:
    def write(shard: int, rows: pa.Table) -> dict[str, File]:
        return {"chunks": write_blocks(folder, "chunks", shard, [pack_records(ragged(rows.sort_by("id")["chunk"]))])}

    return write_shards(chunks, F.expr(f"id div {_CHUNKS_PER_SHARD}"), -(-count // _CHUNKS_PER_SHARD), write)
