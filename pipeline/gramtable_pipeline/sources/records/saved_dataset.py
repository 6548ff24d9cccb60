"""Hugging Face datasets, in folders from `save_to_disk`."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path, PurePath
from typing import Any

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Part, Record, Skipped
from gramtable_pipeline.sources.finding.ignoring import splits_to_read
from gramtable_pipeline.sources.records.columns import explaining_arrow_damage, records_in
from gramtable_pipeline.sources.records.fields import FieldReader
from gramtable_schemas.errors import Error

_STATE, _INFO, SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def claim(files: list[Location], config: IngestConfig) -> tuple[list[Part], list[Location]]:
    given, claimed, left_out = set(files), set[Location](), set[Location]()
    for path in (file for file in files if file.name == SPLITS):
        splits = _listed_in(path, "splits")
        read = splits_to_read(splits, str(path.parent), "give its folder")
        left_out |= {path.parent / split for split in splits if split not in read}
        if missing := [split for split in read if not (path.parent / split / _STATE).is_file()]:
            raise Error(f"The dataset {path.parent} lacks its split '{missing[0]}'. Save or copy it again.")
        claimed.add(path)
    parts = []
    for path in (file for file in files if file.name == _STATE and file.with_name(_INFO) in given):
        shards = [path.parent / PurePath(name).name for name in _listed_in(path, "_data_files")]
        for shard in shards:
            if not shard.is_file():
                raise Error(f"The dataset {path.parent} lacks its shard {shard.name}. Save or copy it again.")
            reading = _count_shard if path.parent in left_out else _read_shard
            parts += [Part(str(shard), shard.stat().st_size, partial(reading, shard))] * (shard in given)
        claimed |= {path, path.with_name(_INFO), *shards}
    return parts, [file for file in files if file not in claimed]


def _listed_in(path: Location, key: str) -> list[str]:
    try:
        entries = json.loads(path.read_bytes())[key]
        return [str(entry["filename"] if isinstance(entry, dict) else entry) for entry in entries]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Error(f"{path} is damaged: it has no list '{key}'. Save or copy the dataset again.") from error


def _batches(shard: Location) -> Iterator[Any]:
    import pyarrow as pa

    with pa.memory_map(str(shard)) if isinstance(shard, Path) else pa.PythonFile(shard.open("rb"), "r") as file:
        # Arrow takes a stream that stops between two batches for a whole one.
        if file.read_at(len(_END_OF_STREAM), max(0, file.size() - len(_END_OF_STREAM))) != _END_OF_STREAM:
            raise ValueError("its stream does not end")
        file.seek(0)
        yield from pa.ipc.open_stream(file)


def _read_shard(shard: Location, config: IngestConfig) -> Iterator[Record]:
    with explaining_arrow_damage(str(shard), "Arrow"):
        yield from records_in(_batches(shard), FieldReader(str(shard), config), config)


def _count_shard(shard: Location, config: IngestConfig) -> Iterator[Record]:
    with explaining_arrow_damage(str(shard), "Arrow"):
        yield from repeat(Skipped(f"in the split {shard.parent.name}"), sum(map(len, _batches(shard))))
