"""Random cold reads of 2 KiB rows from 4 GiB, through `TieredEmbedding`, beside fio and three other readers."""

import json
import mmap
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lmdb
import numpy as np
import torch

import gramtable
from benchmarks.cold import evict
from gramtable.output.wording import columns
from gramtable.storage import disk as disk_module
from gramtable.storage.disk import DEPTH
from gramtable_pipeline.writing.publishing import FolderPublisher
from gramtable_pipeline.writing.shards import write_blocks
from gramtable_schemas.arrays import Array
from gramtable_schemas.blocks import pack_rows
from gramtable_schemas.manifest import Manifest, Store
from gramtable_schemas.rows import Matrix, RowFormat

ROW_BYTES, SHARDS, SHARD_ROWS = 2048, 16, 1 << 17
BATCH, ROUNDS, SECONDS = 4096, 5, 1
DRAM_BYTES = 16 << 20

Reader = Callable[[Array], Any]


def write_rows(folder: Path) -> list[Path]:
    """As a table, whose shards begin with the rows end to end, and as an LMDB file."""
    publisher = FolderPublisher(folder)
    generation, random, shards = publisher.new_generation(), np.random.default_rng(0), []
    with lmdb.open(str(folder / "rows.lmdb"), 1 << 36, subdir=False, sync=False) as environment:
        for shard in range(SHARDS):
            rows = random.bit_generator.random_raw((SHARD_ROWS, ROW_BYTES // 8)).view(np.uint8)
            shards.append(write_blocks(generation, "rows", shard, [pack_rows(rows)]))
            (folder / f"shard_{shard:03}.bin").hardlink_to(generation / shards[-1].name)
            keys = (np.arange(SHARD_ROWS) + shard * SHARD_ROWS).astype(">u4").view("V4").tolist()
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(zip(keys, map(bytes, rows), strict=True), append=True)
    stores, rows_of = {"rows": Store(ROW_BYTES, (*shards,))}, RowFormat("float32", ROW_BYTES // 4)
    publisher.propose(
        Manifest("rows", generation.name, "", SHARDS * SHARD_ROWS, stores, rows=rows_of, matrix=Matrix("random", {}))
    )
    publisher.publish()
    return sorted(folder.glob("shard_*.bin"))


def ours(folder: Path, opened: ExitStack) -> tuple[str, Reader]:
    embedding = opened.enter_context(gramtable.TieredEmbedding(folder, dram=DRAM_BYTES))
    return f"gramtable, {embedding.stats()['io']}", lambda ids: embedding(torch.from_numpy(ids)).numpy()


def readers(folder: Path, files: list[Path], opened: ExitStack) -> Iterator[tuple[str, Reader]]:
    yield ours(folder, opened)
    with patch.object(disk_module, "Ring", side_effect=OSError):
        yield ours(folder, opened)

    maps: list[Any] = [np.memmap(file, np.uint8, "r", shape=(SHARD_ROWS, ROW_BYTES)) for file in files]
    for rows in maps:
        rows.base.madvise(mmap.MADV_RANDOM)  # or each fault would read 128 KiB

    def from_maps(ids: Array) -> Array:
        rows, (shards, places) = np.empty((len(ids), ROW_BYTES), np.uint8), np.divmod(ids, SHARD_ROWS)
        for shard, mapped in enumerate(maps):
            rows[shards == shard] = mapped[places[shards == shard]]
        return rows

    yield "numpy.memmap", from_maps
    environment = opened.enter_context(
        lmdb.open(str(folder / "rows.lmdb"), subdir=False, readonly=True, readahead=False)
    )
    transaction = opened.enter_context(environment.begin())
    yield "LMDB", lambda ids: b"".join(transaction.get(key) or b"" for key in ids.astype(">u4").view("V4").tolist())
    store = import_module("engramdb").Store(str(folder), shards=SHARDS, rows_per_shard=SHARD_ROWS, width=ROW_BYTES)
    yield "engramdb-python", lambda ids: store.fetch(ids.tolist())


def fio_rate(files: list[Path]) -> float:
    options = f"--name=peer --readonly --rw=randread --bs=4k --direct=1 --ioengine=io_uring --iodepth={DEPTH}"
    command = ["fio", *options.split(), f"--runtime={SECONDS}", "--time_based", "--output-format=json"]
    report = subprocess.run([*command, f"--filename={':'.join(map(str, files))}"], capture_output=True, check=True)
    return float(json.loads(report.stdout)["jobs"][0]["read"]["iops"])


def rate_of(read: Reader, random: np.random.Generator) -> float:
    rows, started = 0, time.perf_counter()
    while time.perf_counter() - started < SECONDS:
        read(random.integers(SHARDS * SHARD_ROWS, size=BATCH))
        rows += BATCH
    return rows / (time.perf_counter() - started)


def run(table: Path, text: str, scratch: Path) -> None:
    if not shutil.which("fio"):
        raise SystemExit("This benchmark needs fio. Install it from your system's packages.")
    files, random = write_rows(scratch), np.random.default_rng(1)
    with ExitStack() as opened:
        contenders = dict(readers(scratch, files, opened))
        sample = random.integers(SHARDS * SHARD_ROWS, size=200)
        if len({bytes(read(sample)) for read in contenders.values()}) != 1:
            raise SystemExit("The contenders disagree.")
        rates: dict[str, list[float]] = {"fio": [], **{name: [] for name in contenders}}
        for _ in range(ROUNDS):
            rates["fio"].append(fio_rate(files))
            for name, read in contenders.items():
                evict([*files, scratch / "rows.lmdb"])
                rates[name].append(rate_of(read, random))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    rows = [(name, f"{median:,.0f}", f"{median / medians['fio']:.2f}") for name, median in medians.items()]
    print(columns([(f"depth {DEPTH}", "rows/s", "of fio"), *rows]))
