"""Making and damaging files."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gramtable.storage.generation import read_manifest
from gramtable_pipeline.writing.publishing import FolderPublisher
from gramtable_pipeline.writing.shards import write_blocks
from gramtable_schemas.manifest import Manifest, Store


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def store_table(folder, record_bytes, shards):
    """A table of one store, named "part"."""
    generation = (publisher := FolderPublisher(folder)).new_generation()
    store = Store(record_bytes, tuple(write_blocks(generation, "part", n, [packed]) for n, packed in enumerate(shards)))
    publisher.propose(Manifest("rows", generation.name, "", 0, {"part": store}))
    publisher.publish()
    return store


def flip_bit(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def table_contents(folder):
    """The published files, whatever the generation's number and the time that each stage took."""
    manifest = read_manifest(folder)
    return contents(folder / manifest.generation) | {"manifest": replace(manifest, generation="")}


def without_fingerprint(table):
    """Of `table_contents`, for tables of one corpus from different places. A calibration repeats the fingerprint."""
    files = {name: b"" if name.endswith(".calibration") else content for name, content in table.items()}
    return files | {"manifest": replace(table["manifest"], fingerprint="")}


@contextmanager
def damage_at_random(folder, choose):
    """Flips a bit in a file, or cuts, swaps or removes one, and mends it afterwards."""
    whole = {path: path.read_bytes() for path in choose.sample(sorted(filter(Path.is_file, folder.rglob("*"))), 2)}
    path, other = whole
    kind, offset = choose.choice(["flip"] * 3 + ["cut", "remove", "swap"]), choose.randrange(len(whole[path]))
    if kind == "flip":
        flip_bit(path, offset, choose.randrange(8))
    elif kind == "cut":
        cut(path, offset)
    elif kind == "swap":
        path.write_bytes(whole[other])
        other.write_bytes(whole[path])
    else:
        path.unlink()
    yield kind, path, offset
    for changed, content in whole.items():
        changed.write_bytes(content)
