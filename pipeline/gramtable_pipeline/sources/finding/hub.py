"""Hugging Face datasets, streamed from one commit on the Hub.

A name is `hf://[datasets/]OWNER/NAME[@REVISION][/CONFIG or /PATH][:SPLIT]`.
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import xxhash

from gramtable.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Part, Record
from gramtable_pipeline.sources.finding.ignoring import Ignoring, is_excluded, splits_to_read
from gramtable_pipeline.sources.records.columns import BATCH_ROWS, records_in
from gramtable_pipeline.sources.records.fields import FieldReader
from gramtable_pipeline.sources.tally import warn
from gramtable_schemas.errors import Error

PREFIX = "hf://"
_FORM = f"A dataset is named as {PREFIX}[datasets/]OWNER/NAME[@REVISION][/CONFIG or /PATH][:SPLIT]"
_PARQUET_BRANCH = "refs/convert/parquet"
_FORMAT = re.compile(r"\.(parquet|arrow|jsonl?|ndjson|csv|tsv|txt)(?:\.(?:gz|bz2|xz|zstd?))?\Z")
_LOADERS = {"jsonl": "json", "ndjson": "json", "tsv": "csv", "txt": "text"}  # where it is not the suffix


class _Address(NamedTuple):
    name: str
    repo: str
    revision: str | None
    inner: str  # a config or a path
    split: str


def hub_parts(name: str, config: IngestConfig) -> tuple[list[Part], str]:
    """Returns a part for each shard, and a digest of the files' addresses, which name the commit to read."""
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    with _explaining_failure(name):
        address = _parse(name)
        commit = _commit(address) if address.revision else None
        builder, why_no_config = _builder(address, commit)
        if builder:
            parts, origins = _parts_of_config(address, builder)
        else:
            root = f"{PREFIX}datasets/{address.repo}@{commit or _commit(address)}/"
            origins = _files(address, root, why_no_config, config)
            parts = _parts_of_files(address, root, origins)
    return parts, xxhash.xxh3_128_hexdigest(repr(origins).encode())


def _parse(name: str) -> _Address:
    from huggingface_hub import parse_hf_uri

    address, _, split = name.removeprefix(PREFIX).partition(":")
    if address.startswith(("models/", "spaces/", "buckets/")):
        raise Error(f"{name} is not a dataset, and only those are read from the Hub. {_FORM}.")
    if "@" in split:
        raise Error(f"{name} has its revision after the split. {_FORM}.")
    address = address.removeprefix("datasets/").strip("/")
    if re.fullmatch(r"[\w.-]+", address):  # an old name has no owner
        return _Address(name, address, None, "", split)
    try:
        uri = parse_hf_uri(f"{PREFIX}datasets/{address}")
    except ValueError:
        raise Error(f"{name} has no valid owner/name, or an empty revision or folder. {_FORM}.") from None
    revision = _PARQUET_BRANCH if uri.revision == "~parquet" else uri.revision
    return _Address(name, uri.id, revision, uri.path_in_repo, split)


def _commit(address: _Address) -> str:
    from huggingface_hub import dataset_info, errors

    try:
        return str(dataset_info(address.repo, revision=address.revision).sha)
    except errors.RevisionNotFoundError:
        raise Error(
            f"{address.name}: {address.repo} has no revision '{address.revision}'. "
            "Give a branch, a tag or a commit, with %2F for a slash in its name."
        ) from None
    except errors.GatedRepoError:
        raise
    except errors.RepositoryNotFoundError:
        raise FileNotFoundError(f"the Hub shows no dataset '{address.repo}'") from None


def _builder(address: _Address, commit: str | None) -> tuple[Any, str]:
    """Returns the builder of the config that is named. For a path there is none, but there may be the reason why."""
    import datasets
    from datasets.data_files import EmptyDatasetError
    from datasets.exceptions import DataFilesNotFoundError

    if "/" in address.inner or glob.has_magic(address.inner):
        return None, ""
    load = partial(datasets.load_dataset_builder, **({"revision": commit} if commit else {}))
    if address.inner:
        try:
            return load(address.repo, address.inner), ""
        except (ValueError, RuntimeError, DataFilesNotFoundError, EmptyDatasetError) as error:  # none is the network's
            return None, f" It is no config either: {_cause(error)}."
    try:
        return load(address.repo), ""
    except FileNotFoundError as not_found:
        if commit or "/" not in address.repo:
            raise
        try:
            return load(*address.repo.split("/")), ""  # an old name has no owner, so this may be name/config
        except FileNotFoundError:
            raise not_found from None


def _parts_of_config(address: _Address, builder: Any) -> tuple[list[Part], list[Any]]:
    files, chosen = builder.config.data_files, address.split
    _check_split(address, files)
    parts, origins = [], []
    for split in [chosen] if chosen else splits_to_read(list(map(str, files)), address.name, "add :SPLIT to the name"):
        dataset = builder.as_streaming_dataset(split)
        stem = PREFIX + address.name.removeprefix(PREFIX).partition(":")[0]
        names = [f"{stem}:{split}-{index}" for index in range(dataset.num_shards)]
        parts += _shards(dataset, names, stem.rpartition("/")[0] + "/")
        origins.append((split, list(files[split]), files[split].origin_metadata))
    return parts, origins


def _check_split(address: _Address, splits: dict[str, Any]) -> None:
    if address.split and address.split not in splits:
        raise Error(f"{address.name} names no split of the dataset. Its splits are: {', '.join(map(str, splits))}.")


def _files(address: _Address, root: str, why_no_config: str, config: IngestConfig) -> list[str]:
    """Returns the addresses of the files to read: those that a glob matches, a file, or a folder's."""
    from datasets.data_files import get_data_patterns

    name, path = address.name, address.inner
    files = _matches(root + path)
    if address.split and (files or glob.has_magic(path)):
        raise Error(f"{name} chooses both by file names and by split. Leave out :{address.split}, or name a folder.")
    if not files and not glob.has_magic(path) and (files := _matches(f"{root}{path}/**")) and address.split:
        splits = get_data_patterns(root + path)
        _check_split(address, splits)
        files = sorted({file for pattern in splits[address.split] for file in _matches(f"{root}{path}/{pattern}")})
    if not files:
        hint = " A revision comes right after OWNER/NAME." if "@" in path else why_no_config
        raise Error(f"{name} matches no file in the dataset.{hint}")
    files = [file for file in files if not is_excluded(file.removeprefix(root), config)]
    if not (read := list(filter(_FORMAT.search, files))):
        why = "none of its files is Parquet, Arrow, JSON, CSV or .txt" if files else "ingest.exclude leaves out all"
        raise Error(f"The input '{name}' is empty: {why}.")
    if others := [file.removeprefix(root) for file in files if not _FORMAT.search(file)]:
        warn(f"{name}: passed over {', '.join(others[:3])}{' and more' * (len(others) > 3)}, for their format.")
    tests = (ignoring := Ignoring(name, config, lambda _: b"")).tests_among(file.removeprefix(root) for file in read)
    for notice in ignoring.notices():
        warn(notice.warning)
    return [file for file in read if file.removeprefix(root) not in tests]


def _matches(pattern: str) -> list[str]:
    """Lists files as the library does, without hidden ones and the dataset's card."""
    from datasets.data_files import resolve_pattern

    try:
        return sorted(resolve_pattern(pattern, base_path=""))
    except FileNotFoundError:
        return []


def _parts_of_files(address: _Address, root: str, files: list[str]) -> list[Part]:
    """Reads files by their format alone, since the settings in the dataset's card are those of its configs."""
    import datasets
    from datasets.data_files import DataFilesList

    by_format: dict[str, list[str]] = {}
    for file in files:
        by_format.setdefault(_FORMAT.findall(file)[0], []).append(file)
    parts, base = [], f"{PREFIX}datasets/{address.repo}/"
    for suffix, alike in by_format.items():
        listed = {"train": DataFilesList(alike, [()] * len(alike))}  # or each name is looked up again as a glob
        options = {"sep": "\t"} if suffix == "tsv" else {}
        builder = datasets.load_dataset_builder(_LOADERS.get(suffix, suffix), data_files=listed, **options)
        parts += _shards(
            builder.as_streaming_dataset("train"), [base + file.removeprefix(root) for file in alike], base
        )
    return parts


def _shards(dataset: Any, names: list[str], base: str) -> list[Part]:
    return [
        Part(name, limits.PART_BYTES, partial(_stream_shard, dataset, index, name), base=base)
        for index, name in zip(range(dataset.num_shards), names, strict=True)
    ]


def _stream_shard(dataset: Any, index: int, shard: str, config: IngestConfig) -> Iterator[Record]:
    with _explaining_failure(shard):
        batches = dataset.shard(dataset.num_shards, index).with_format("arrow").iter(BATCH_ROWS)
        yield from records_in(batches, FieldReader(shard, config), config)


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, ModuleNotFoundError):
        raise
    except Exception as error:  # the library passes on those of its HTTP client and of every file format
        advice = "Check its name and the connection; a private or gated dataset needs HF_TOKEN."
        raise Error(f"Can't read {name}: {_cause(error)}. {advice}") from error


def _cause(error: Exception) -> str:
    return printable(" ".join(str(error).split()).rstrip(".")) or type(error).__name__
