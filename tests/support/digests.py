"""Short descriptions of tables and of stages' outputs, which are equal on every CPU.

Exact data becomes a checksum. What a model computes becomes a few numbers, to be compared within a tolerance.
"""

import json
from dataclasses import asdict

import faiss
import lmdb
import numpy as np
import pytest

import gramtable
from gramtable.retrieval.vectors import PassageVectors
from gramtable.storage.generation import read_manifest
from gramtable.storage.stores import RecordStore
from gramtable_schemas.checksums import checksum
from gramtable_schemas.passages import decode_spellings
from gramtable_schemas.states import split_tokens

_TOLERANCE = 1e-3  # a float16 that rounds the other way changes by less


def sketch(values):
    """Returns the log of the values' scale, and random projections of their direction."""
    values = np.asarray(values, np.float64).reshape(-1)
    norm = np.linalg.norm(values)
    projections = np.random.RandomState(0).randn(4, len(values)) @ values / norm
    return [round(float(number), 5) for number in (np.log(norm), *projections)]


def exact(value):
    return checksum(json.dumps(value, sort_keys=True, default=bytes.hex).encode())


def close_to(digest):
    return {
        name: pytest.approx(value, abs=_TOLERANCE) if isinstance(value, list) else value
        for name, value in digest.items()
    }


def table_digest(table):
    """Describes each part of the published generation, and the manifest's figures."""
    manifest = read_manifest(table)
    folder, parts = table / manifest.generation, manifest.parts()
    digest = {part: exact([(file.name, file.checksum) for file in files]) for part, files in parts.items()}
    counts = {stage: own for stage, own in manifest.counts.items() if stage not in ("passages", "postings", "dense")}
    if "recall" in parts:  # a fit magnifies the CPU's rounding
        digest["recall"] = exact(manifest.files["recall"].size)
    if "passage_vectors" in parts:  # and so do the codes
        digest["passage_codes"] = exact([file.size for file in parts["passage_codes"]])
        with gramtable.open(table) as opened:
            reader = opened.reader.passages
            digest["passage_vectors"] = sketch(PassageVectors(reader).rows(np.arange(reader.count)))
    if "spellings" in parts:
        digest["spellings"] = exact(decode_spellings((folder / manifest.files["spellings"].name).read_bytes()))
    if "ingest" in counts:  # the release did not count the encodings that it took
        counts["ingest"] = {name: n for name, n in counts["ingest"].items() if not name.startswith("files read as")}
    digest["counts"] = exact([manifest.entries, counts, manifest.rows and asdict(manifest.rows)])
    if manifest.index:  # LMDB's pages are the size of the machine's
        digest["index"] = exact([(shard.first_key, index_entries(folder / shard.name)) for shard in parts["index"]])
    if manifest.neighbors:
        shards = [faiss.read_index(str(folder / file.name)) for file in manifest.neighbors]
        digest["neighbors"] = sketch(np.vstack([shard.index.reconstruct_n(0, shard.ntotal) for shard in shards]))
        digest["neighbor IDs"] = exact([faiss.vector_to_array(shard.id_map).tolist() for shard in shards])
    if "vectors" in parts:
        with gramtable.open(table) as opened:
            digest["vectors"] = sketch(opened.vectors(np.arange(len(opened))))
    return digest


def states_digest(table):
    with gramtable.open(table) as opened:
        reader = opened.reader
        store = RecordStore(reader.manifest.stores["states"], reader.tiers.disk)
        records = [split_tokens(own) for own in store.read(np.arange(len(store)), reader.tiers).to_bytes() if own]
    tokens, states = zip(*records, strict=True)
    return {"tokens": exact(tokens), "states": sketch(np.concatenate(states).view("<f4"))}


def index_entries(path):
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as index, index.begin() as transaction:
        return list(transaction.cursor())
