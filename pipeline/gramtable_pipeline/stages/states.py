"""Passages → the model's state after each, for as many as `states.max_size` allows.

A state is megabytes, so none passes through Spark: each is a file in the work folder, named by its tokens.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from gramtable.retrieval.passages import passage_of
from gramtable.states.prompts import Prompter
from gramtable.storage.locations import Location
from gramtable.storage.sizes import parse_size
from gramtable_pipeline.models.versions import version_of
from gramtable_pipeline.schemas import PASSAGES, WRITTEN
from gramtable_pipeline.spark import gpus
from gramtable_pipeline.spark.frames import map_items, written_batch, written_parts
from gramtable_pipeline.spark.shuffles import to_arrow
from gramtable_pipeline.stages.passages import records_in
from gramtable_pipeline.stages.sinks import Files
from gramtable_pipeline.stages.stage import Build, Context, Stage
from gramtable_pipeline.writing.files import link_or_copy, remove_drafts, write_file
from gramtable_pipeline.writing.shards import rows_per_shard, store_of, write_blocks
from gramtable_pipeline.writing.work import Output
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import BLOCK_BYTES, Packed, pack_records
from gramtable_schemas.checksums import checksum, sealed, unsealed
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import Store
from gramtable_schemas.states import StateFormat, encode_state, with_tokens

_CHOSEN = "_chosen.json"  # each chosen passage's number, and its file's name
_STATES_PER_TASK = 64
_READING = "reading passages"


def _compute(context: Context) -> dict[str, Any]:
    """Keeps the states that an earlier run or build has of the same tokens."""
    state_format: StateFormat = context.external
    folder, device, chosen = context.folder, context.config.device, _choose(context)
    earlier, spark = [output.path for output in context.earlier], context.build.spark

    def compute(prefixes: list[tuple[int, ...]]) -> Iterator[pa.RecordBatch]:
        for tokens in prefixes:
            if _record_in(path := folder / _name_of(tokens)) is not None:
                continue
            if known := next((old / path.name for old in earlier if _record_in(old / path.name) is not None), None):
                link_or_copy(known, path)
            else:
                write_file(path, sealed(_record_after(tokens, state_format, gpus.granted(device))))
        yield from ()

    context.activity.begin(_READING)
    items = [(tokens, state_format.record_bytes(len(tokens))) for tokens in dict.fromkeys(chosen.values())]
    tasks = gpus.tasks_for(spark, device, context.sizing.partitions(len(items), _STATES_PER_TASK))
    with context.build.for_executors(folder):
        map_items(spark, items, tasks, compute, WRITTEN).collect()
    remove_drafts(folder)
    write_file(folder / _CHOSEN, json.dumps(sorted((number, _name_of(own)) for number, own in chosen.items())).encode())
    return {"states": len(chosen), "bytes": sum(state_format.record_bytes(len(own)) for own in chosen.values())}


def _choose(context: Context) -> dict[int, tuple[int, ...]]:
    """Takes each document's first passage, then each one's second, and so on. Returns their tokens by their numbers."""
    counts, vocabulary = context.counts("passages"), context.vocabulary
    budget = parse_size(context.config.states.max_size, "states.max_size")
    state_format: StateFormat = context.external
    most = min(counts["passages"], 2 * budget // state_format.record_bytes(counts["tokens"] // counts["passages"]))
    rows = to_arrow(context.read("passages").orderBy("place", "id").limit(most), PASSAGES)
    rows = rows.sort_by([("place", "ascending"), ("id", "ascending")])
    prompter = Prompter(vocabulary.path.read_bytes().decode(), state_format)
    prefixes = [prompter.stored(passage_of(record, vocabulary.spellings())) for record in records_in(rows, vocabulary)]
    # A record takes whole blocks, and so may the empty ones before it.
    sizes = accumulate(state_format.record_bytes(len(tokens)) + 2 * BLOCK_BYTES for tokens in prefixes)
    return {
        number: own for number, own, size in zip(rows["id"].to_pylist(), prefixes, sizes, strict=True) if size <= budget
    }


def _name_of(tokens: Sequence[int]) -> str:
    return f"{checksum(np.array(tokens, '<u4'))}.state"


def _record_in(path: Location) -> Array | None:
    with suppress(FileNotFoundError):
        return unsealed(path.read_bytes())
    return None


def _record_after(tokens: tuple[int, ...], state_format: StateFormat, device: str) -> bytes:
    import torch

    from gramtable.states.attention import record_after
    from gramtable.states.binding import check_bound
    from gramtable.states.recurrent import read

    model = _load(state_format.model, json.dumps(state_format.weights), device)
    check_bound(model, state_format, "The table being built")
    if not state_format.key_shape:
        (state,) = read(model, torch.tensor([tokens]), state_format.layers)
        return with_tokens(tokens, encode_state(state, state_format).data)
    if not (record := record_after(model, tokens, state_format)):
        raise Error(f"The model reached a state that {state_format.dtype} can't hold. Set states.dtype=float32.")
    return record


@functools.lru_cache(maxsize=1)
def _load(name: str, _version: str, device: str) -> Any:
    from gramtable.pretrained.models import load_for_serving

    return load_for_serving(name, device, "float32")


def write_store(context: Context, folder: Location) -> dict[str, Store]:
    """Writes a record for each passage, which is empty if it has no state."""
    (states,), count = context.inputs["states"].outputs, context.counts("passages")["passages"]
    source, size = states.path, rows_per_shard(count, states.counts["bytes"] // count + 1)
    listed = groupby(json.loads((source / _CHOSEN).read_bytes()), lambda entry: entry[0] // size)
    chosen = {shard: list[Any]() for shard in range(-(-count // size))} | {shard: list(own) for shard, own in listed}

    def pieces(shard: int, entries: list[Any]) -> Iterator[Packed]:
        done = shard * size
        for number, name in entries:
            if (record := _record_in(source / name)) is None:
                raise Error(f"{source / name} is damaged. Build again.")
            yield pack_records(Ragged(record, np.append(np.zeros(number + 1 - done, np.int64), len(record))))
            done = number + 1
        if left := min(count, (shard + 1) * size) - done:
            yield pack_records(Ragged(np.empty(0, np.uint8), np.zeros(left + 1, np.int64)))

    def write(shards: list[tuple[int, list[Any]]]) -> Iterator[pa.RecordBatch]:
        for shard, entries in shards:
            yield written_batch(shard, {"states": write_blocks(folder, "states", shard, pieces(shard, entries))})

    items = [(shard, len(shard[1])) for shard in chosen.items()]
    return {
        "states": store_of(written_parts(map_items(context.build.spark, items, len(items), write, WRITTEN))["states"])
    }


def format_of(build: Build) -> StateFormat | None:
    """Returns None for a table of phrases."""
    config = build.config
    if config.kind != "states":
        return None
    return _format_of(config.model, version_of(config.model), config.states.dtype, config.states.layers)


@functools.lru_cache(maxsize=1)
def _format_of(name: str, _version: str, dtype: str, layers: int | None) -> StateFormat:
    from gramtable.pretrained.loading import auto_tokenizer
    from gramtable.pretrained.models import load_model
    from gramtable.states.binding import format_for

    return format_for(load_model(name, "cpu"), dtype, layers, auto_tokenizer(name))


def _is_whole(output: Output) -> bool:
    return (output.path / _CHOSEN).exists() and all(_record_in(path) is not None for path in output.files)


STAGE = Stage(
    name="states",
    version=2,  # also of the runtime's code that words a passage and reads a model's states
    inputs=("passages",),
    settings=("states.max_size",),
    external=format_of,  # which has the weights' checksums, the opening, and the settings that shape a state
    cache_key=lambda _: "its tokens",
    steps=("choosing passages", _READING),
    run=_compute,
    output=Files(_is_whole),
)
