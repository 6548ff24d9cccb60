"""Ranked phrases → the shards of their records and of the index.

A task writes its shard a piece at a time, so its memory does not grow with the table.
"""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from gramtable.storage.locations import Location
from gramtable_pipeline.mining.ordering import key_order, key_strings
from gramtable_pipeline.schemas import RANKED, WRITTEN
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.frames import batch_of, ragged, written_batch
from gramtable_pipeline.spark.shuffles import Group, shuffle, to_arrow
from gramtable_pipeline.stages.stage import Context
from gramtable_pipeline.writing.shards import BlockWriter, phrase_pieces, write_index
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import pack_records
from gramtable_schemas.keys import MARKER
from gramtable_schemas.phrases import PhraseColumns, encode_frames

_KEYS = pa.schema(map(RANKED.field, ("key", "id")))
_KEY_SAMPLES_PER_PIECE = 64


def write_phrases(context: Context, folder: Location, entries: int) -> DataFrame:
    """Writes the stores `continuations` and `phrases`, which are cut by ID."""
    (size, per_shard), vocabulary = phrase_pieces(entries), context.vocabulary

    def write(shard: int, pieces: Iterator[Group]) -> Iterator[pa.RecordBatch]:
        with ExitStack() as stack:
            parts = {
                name: stack.enter_context(BlockWriter(folder, name, shard)) for name in ("continuations", "phrases")
            }
            for piece in pieces:
                rows = piece.rows.take(piece.rows["id"].to_numpy().argsort(kind="stable"))
                tokens, texts = vocabulary.tokens_and_texts(ragged(rows["key"]))
                columns = PhraseColumns(rows["count"].to_numpy(), rows["kind"].to_numpy(), tokens, texts)
                parts["phrases"].add(pack_records(encode_frames(columns)))
                parts["continuations"].add(pack_records(ragged(rows["continuations"])))
            files = {name: writer.finish() for name, writer in parts.items()}
        yield written_batch(shard, files)

    ranked, pieces = context.read("rank"), -(-entries // size)
    return shuffle(ranked, RANKED, lambda rows: rows["id"].to_numpy() // size, pieces, write, WRITTEN, per_shard)


def write_keys(context: Context, folder: Location, entries: int) -> DataFrame:
    """Writes the index, which is cut by key."""
    token_bytes, max_order = context.vocabulary.token_bytes, context.config.mine.max_order
    ranked, (size, per_shard) = context.read("rank", *_KEYS.names), phrase_pieces(entries)
    splits = _splits(ranked, size // _KEY_SAMPLES_PER_PIECE) if entries > size else np.empty(0, "S1")

    def with_markers(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from (batch, _markers(batch["key"], token_bytes, max_order))

    def piece_of(rows: pa.RecordBatch) -> Array:
        return splits.searchsorted(key_strings(ragged(rows["key"]), splits.itemsize), "right")

    def write(shard: int, pieces: Iterator[Group]) -> Iterator[pa.RecordBatch]:
        file = write_index(folder, shard, (_distinct_keys(piece.rows) for piece in pieces))
        yield written_batch(shard, {"index": file})

    keys = map_batches(ranked, with_markers, _KEYS)
    return shuffle(keys, _KEYS, piece_of, len(splits) + 1, write, WRITTEN, per_shard)


def _splits(keys: DataFrame, step: int) -> Array:
    """Picks the first key of each piece but the first, from those of every `step`th phrase."""

    def sample(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (batch.filter(batch["id"].to_numpy() % step == 0) for batch in batches)

    ascending = sorted(to_arrow(map_batches(keys, sample, _KEYS), _KEYS)["key"].to_pylist())
    return np.array(ascending[_KEY_SAMPLES_PER_PIECE::_KEY_SAMPLES_PER_PIECE])


def _markers(keys: pa.Array, token_bytes: int, max_order: int) -> pa.RecordBatch:
    """Makes a marker for each long suffix of a key, because every suffix must be a key.

    A suffix of n-gram length is a phrase already, being at least as frequent.
    """
    longer = keys.filter(ragged(keys).lengths > 1 + (max_order + 1) * token_bytes).to_pylist()
    suffixes = [bytes([n]) + key[-n * token_bytes :] for key in longer for n in range(max_order + 1, key[0])]
    return batch_of(_KEYS, key=suffixes, id=np.full(len(suffixes), MARKER))


def _distinct_keys(rows: pa.Table) -> tuple[Ragged, Array]:
    """Sorts keys, and gives each its lowest ID: a phrase's, if it is a marker too."""
    rows = rows.take(key_order(ragged(rows["key"])))
    firsts = np.flatnonzero(np.append(True, pc.not_equal(rows["key"][1:], rows["key"][:-1]).to_numpy()))
    return ragged(rows["key"].take(firsts)), np.minimum.reduceat(rows["id"].to_numpy(), firsts)
