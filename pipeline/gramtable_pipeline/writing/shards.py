"""Shards: how large they are, and writing one's file."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from gramtable.phrases.pages import map_of_pages
from gramtable.storage.locations import Location
from gramtable_pipeline.writing.files import describe_draft, replacing
from gramtable_schemas.arrays import Array, Ragged
from gramtable_schemas.blocks import BlockMap, Packed, encode_map, map_of, pack_rows, row_geometry
from gramtable_schemas.checksums import checksum
from gramtable_schemas.keys import ID_DTYPE
from gramtable_schemas.manifest import BlockShard, IndexShard, Store
from gramtable_schemas.page_maps import encode_page_map
from gramtable_schemas.phrases import FRAME_PHRASES

LMDB_MAJOR = 0  # fixed, because 0.9 and 1.0 can't read each other's files
LMDB_VERSION = "0.9"
_BYTES_PER_KEY, _SPARE_BYTES = 256, 1 << 20  # upper bounds: LMDB's map must be sized in advance

# Large tables get larger shards, because a reader keeps every file open.
_AIMED_SHARDS = 64
_PIECE_PHRASES = 2048 * FRAME_PHRASES
_LEAST_ROW_BYTES, _MOST_ROW_BYTES = 64 << 20, 1 << 30


def phrase_pieces(entries: int) -> tuple[int, int]:
    """Counts the phrases that a task holds at once, and the pieces of that size in a shard."""
    return _PIECE_PHRASES, -(-entries // (_PIECE_PHRASES * _AIMED_SHARDS))


def rows_per_shard(rows: int, row_bytes: int) -> int:
    return max(1, min(max(_LEAST_ROW_BYTES, rows * row_bytes // _AIMED_SHARDS), _MOST_ROW_BYTES) // row_bytes)


class BlockWriter(ExitStack):
    """Writes one shard of a store, a piece at a time. The file appears when the `with` block ends."""

    def __init__(self, folder: Location, part: str, shard: int) -> None:
        super().__init__()
        self._path, self._maps, self._records = folder / f"{part}-{shard:05}.blocks", list[BlockMap](), 0
        self._draft = self.enter_context(replacing(self._path))
        self._file = self.enter_context(self._draft.open("wb"))

    def add(self, packed: Packed) -> None:
        self._file.write(packed.blocks.data)
        self._maps.append(map_of(packed))
        self._records += packed.records

    def finish(self) -> BlockShard:
        self._file.write(block_map := encode_map(self._maps))
        self._file.close()
        written, blocks = describe_draft(self._draft, self._path), sum(len(piece.checksums) for piece in self._maps)
        return BlockShard(**asdict(written), records=self._records, blocks=blocks, map_checksum=checksum(block_map))


def write_blocks(folder: Location, part: str, shard: int, pieces: Iterable[Packed]) -> BlockShard:
    with BlockWriter(folder, part, shard) as writer:
        for packed in pieces:
            writer.add(packed)
        return writer.finish()


def store_of(entries: Iterable[dict[str, Any]], record_bytes: int = 0) -> Store:
    """Describes a store, from its shards' entries for the manifest."""
    return Store(record_bytes, tuple(BlockShard(**entry) for entry in entries))


def in_extents(pieces: Iterable[Array], row_bytes: int) -> Iterator[Packed]:
    """Packs rows that come in pieces of any sizes, as if they had come at once."""
    per_extent, left = row_geometry(row_bytes)[0], np.empty((0, row_bytes), np.uint8)
    for piece in pieces:
        rows = np.concatenate([left, piece])
        whole, left = np.split(rows, [len(rows) - len(rows) % per_extent])
        yield pack_rows(whole)
    yield pack_rows(left)


def write_rows(folder: Location, part: str, pieces: Iterable[Array], rows: int, row_bytes: int) -> Store:
    """Writes all the shards of a store of rows, one after another."""
    size, source, left = rows_per_shard(rows, row_bytes), iter(pieces), np.empty((0, row_bytes), np.uint8)

    def take(count: int) -> Iterator[Array]:
        nonlocal left
        while count:
            taken, left = np.split(left if len(left) else next(source), [count])
            count -= len(taken)
            yield taken

    sizes = (min(size, rows - first) for first in range(0, rows, size))
    shards = (write_blocks(folder, part, n, in_extents(take(count), row_bytes)) for n, count in enumerate(sizes))
    return Store(row_bytes, tuple(shards))


def write_index(folder: Location, shard: int, pieces: Iterable[tuple[Ragged, Array]]) -> IndexShard:
    """Writes one shard of the index from ascending keys and their IDs.

    It is built on local disk, because LMDB can't write over a network.
    """
    path, first_key, room = folder / f"index-{shard:05}.lmdb", b"", _SPARE_BYTES
    with tempfile.TemporaryDirectory(prefix="gramtable-") as scratch:
        local = Path(scratch) / path.name
        with lmdb.open(str(local), room, subdir=False, lock=False, sync=False, lib_version=LMDB_MAJOR) as environment:
            for keys, ids in pieces:
                first_key = first_key or keys.run(0).tobytes()
                environment.set_mapsize(room := room + _BYTES_PER_KEY * len(ids))
                entries = zip(_listed(keys), ids.astype(ID_DTYPE).view("V4").tolist(), strict=True)
                with environment.begin(write=True) as transaction:
                    _, added = transaction.cursor().putmulti(entries, append=True)
                assert added == len(ids), "LMDB skips keys that are repeated or out of order"
        with local.open("r+b") as file:
            page_map = map_of_pages(file.fileno(), first_key)
            file.seek(0, os.SEEK_END)
            file.write(encoded := encode_page_map(page_map))
        with replacing(path) as draft:
            shutil.copyfile(local, draft)
        written, pages = asdict(describe_draft(local, path)), len(page_map.sums)
        return IndexShard(
            **written, first_key=first_key.hex(), pages=pages, map_bytes=len(encoded), map_checksum=checksum(encoded)
        )


def _listed(keys: Ragged) -> Iterator[bytes]:
    """Yields ascending keys as bytes. Those of one length lie together, so NumPy can cut them."""
    lengths, firsts = np.unique(keys.lengths, return_index=True)
    runs = zip(lengths, pairwise([*keys.offsets[firsts], keys.offsets[-1]]), strict=True)
    return chain.from_iterable(keys.values[start:stop].view(f"V{length}").tolist() for length, (start, stop) in runs)
