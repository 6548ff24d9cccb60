"""Hugging Face datasets: folders from `save_to_disk`, and `hf://name/config:split`, streamed from the Hub.

Of several splits only `train` is read, so that a table does not hold the text it is tested on.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import xxhash

from gramtable_pipeline import progress
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.columns import BATCH_ROWS, explaining_damage, needed_columns, records_in
from gramtable_pipeline.sources.records import Part, Record, Skipped
from gramtable_pipeline.wording import printable
from gramtable_schemas.errors import Error

PREFIX = "hf://"
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def claim(files: list[Path], config: IngestConfig) -> tuple[list[Part], list[Path]]:
    given, claimed, left_out = set(files), set[Path](), set[Path]()
    for path in (file for file in files if file.name == _SPLITS):
        splits = _listed_in(path, "splits")
        read = _splits_to_read(splits, str(path.parent), "give its folder")
        left_out |= {path.parent / split for split in splits if split not in read}
        if missing := [split for split in read if not (path.parent / split / _STATE).is_file()]:
            raise Error(f"The dataset {path.parent} lacks its split '{missing[0]}'. Save or copy it again.")
        claimed.add(path)
    parts = []
    for path in (file for file in files if file.name == _STATE and file.with_name(_INFO) in given):
        shards = [path.parent / Path(name).name for name in _listed_in(path, "_data_files")]
        for shard in shards:
            if not shard.is_file():
                raise Error(f"The dataset {path.parent} lacks its shard {shard.name}. Save or copy it again.")
            reading = _count_shard if path.parent in left_out else _read_shard
            parts.append(Part(str(shard), shard.stat().st_size, partial(reading, shard)))
        claimed |= {path, path.with_name(_INFO), *shards}
    return parts, [file for file in files if file not in claimed]


def _listed_in(path: Path, key: str) -> list[str]:
    try:
        entries = json.loads(path.read_bytes())[key]
        return [str(entry["filename"] if isinstance(entry, dict) else entry) for entry in entries]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Error(f"{path} is damaged: it has no list '{key}'. Save or copy the dataset again.") from error


def _splits_to_read(splits: Collection[str], dataset: str, how_to_choose: str) -> list[str]:
    read = ["train"] if "train" in splits else list(splits)
    if len(splits) > 1:
        others = ", ".join(split for split in splits if split not in read)
        choice = f"the split train, and not {others}" if others else f"the splits {', '.join(read)}"
        progress.say(printable(f"{dataset}: reading {choice}. To choose a split, {how_to_choose}."))
    return read


def _batches(shard: Path) -> Iterator[Any]:
    import pyarrow as pa

    with pa.memory_map(str(shard)) as file:
        # Arrow takes a stream that stops between two batches for a whole one.
        if file.read_at(len(_END_OF_STREAM), max(0, file.size() - len(_END_OF_STREAM))) != _END_OF_STREAM:
            raise ValueError("its stream does not end")
        yield from pa.ipc.open_stream(file)


def _read_shard(shard: Path, config: IngestConfig) -> Iterator[Record]:
    with explaining_damage(str(shard), "Arrow"):
        yield from records_in(_batches(shard), str(shard), config)


def _count_shard(shard: Path, config: IngestConfig) -> Iterator[Record]:
    with explaining_damage(str(shard), "Arrow"):
        yield from repeat(Skipped(f"in the split {shard.parent.name}"), sum(map(len, _batches(shard))))


def hub_parts(name: str, config: IngestConfig) -> tuple[list[Part], str]:
    """A part for each shard, and a digest of the files' addresses, which name the commit that they are read at."""
    address, _, chosen = name.removeprefix(PREFIX).partition(":")
    with _explaining_failure(name):
        builder = _builder(address.removeprefix("datasets/").strip("/").split("/"))
        files = builder.config.data_files
        if chosen and chosen not in files:
            raise Error(f"{name} names no split of the dataset. Its splits are: {', '.join(files)}.")
        parts, origins = [], []
        for split in [chosen] if chosen else _splits_to_read(list(map(str, files)), name, "add :SPLIT to the name"):
            dataset = builder.as_streaming_dataset(split)
            if dataset.column_names:
                dataset = dataset.select_columns(needed_columns(dataset.column_names, name, config))
            for index in range(dataset.num_shards):
                shard = f"{PREFIX}{address}:{split}-{index}"
                parts.append(Part(shard, limits.PART_BYTES, partial(_stream_shard, dataset, index, shard)))
            origins.append((split, list(files[split]), files[split].origin_metadata))
    return parts, xxhash.xxh3_128_hexdigest(repr(origins).encode())


def _builder(segments: list[str]) -> Any:
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    import datasets

    if not all(segments) or len(segments) > 3:
        raise ValueError(f"a dataset is named as {PREFIX}owner/name/config:split, where config and split are optional")
    try:
        return datasets.load_dataset_builder("/".join(segments[:2]), *segments[2:])
    except FileNotFoundError as not_found:
        if len(segments) != 2:
            raise
        try:
            return datasets.load_dataset_builder(*segments)  # an old name has no owner, so this may be name/config
        except FileNotFoundError:
            raise not_found from None


def _stream_shard(dataset: Any, index: int, shard: str, config: IngestConfig) -> Iterator[Record]:
    with _explaining_failure(shard):
        batches = dataset.shard(dataset.num_shards, index).with_format("arrow").iter(BATCH_ROWS)
        yield from records_in(batches, shard, config)


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, ModuleNotFoundError):
        raise
    except Exception as error:  # the library passes on those of its HTTP client and of every file format
        cause = printable(" ".join(str(error).split()).rstrip(".")) or type(error).__name__
        raise Error(
            f"Can't read {name}: {cause}. Check its name and the connection; a private or gated dataset needs HF_TOKEN."
        ) from error
