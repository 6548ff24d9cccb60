"""A table's phrases, counts and vectors as Parquet."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gramtable.output import progress
from gramtable.phrases.reader import PhraseReader
from gramtable_pipeline.inspection.phrases import frames_of
from gramtable_pipeline.writing.files import sync
from gramtable_schemas.arrays import offsets_of
from gramtable_schemas.errors import Error
from gramtable_schemas.phrases import FRAME_PHRASES, KINDS, PhraseColumns

_FRAMES_PER_GROUP, _GROUPS_PER_FILE = 64, 64
_SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("text", pa.string()),
        ("tokens", pa.list_(pa.int32())),
        ("count", pa.int64()),
        ("kind", pa.string()),
        ("vector", pa.list_(pa.float32())),
    ]
)


def export(reader: PhraseReader, out: Path) -> int:
    """Writes a folder of files, or one file if `out` is named like one. It appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Error(f"{out} exists, and won't be overwritten. Remove it, or choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    is_one_file = out.suffix == ".parquet" and not out.exists()
    groups = -(-reader.manifest.entries // (FRAME_PHRASES * _FRAMES_PER_GROUP))
    files, done = 1 if is_one_file else -(-groups // _GROUPS_PER_FILE), 0
    with (
        progress.timed("export", lambda: f"{done:,} of {reader.manifest.entries:,} phrases") as activity,
        tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch,
    ):
        (draft := Path(scratch, "draft")).mkdir()
        batches = _batches(reader)
        for number in range(files):
            path = draft / f"train-{number:05}-of-{files:05}.parquet"
            with pq.ParquetWriter(path, _SCHEMA, compression="zstd") as writer:
                for _ in range(groups if is_one_file else _GROUPS_PER_FILE):
                    if group := list(islice(batches, _FRAMES_PER_GROUP)):
                        writer.write_table(pa.Table.from_batches(group).combine_chunks())
                        done += sum(map(len, group))
            sync(path)
        (path if is_one_file else draft).replace(out)
        activity.result = f"{done:,} phrases"
    return files


def _batches(reader: PhraseReader) -> Iterator[pa.RecordBatch]:
    return (_batch(reader, number * FRAME_PHRASES, frame) for number, frame in enumerate(frames_of(reader)))


def _batch(reader: PhraseReader, first: int, frame: PhraseColumns) -> pa.RecordBatch:
    ids = np.arange(first, first + len(frame.counts))
    slots = reader.slot_map.slots(ids)
    values, offsets = reader.vectors_in(slots[slots >= 0]).reshape(-1), offsets_of((slots >= 0) * reader.dim)
    columns = {
        "id": ids,
        "text": [frame.texts.run(row).tobytes().decode(errors="replace") for row in range(len(ids))],
        "tokens": pa.ListArray.from_arrays(frame.tokens.offsets, frame.tokens.values.astype(np.int32)),
        "count": frame.counts,
        "kind": np.array(KINDS)[frame.kinds],
        "vector": pa.ListArray.from_arrays(offsets, values, mask=pa.array(slots < 0)),
    }
    return pa.RecordBatch.from_pydict(columns, schema=_SCHEMA)
