"""Gives a table of format 1 the passages and postings of format 2, from its own passages."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from gramtable.retrieval.inverting import Inverter, merge, split
from gramtable.storage.disk import Disk
from gramtable.storage.generation import Generation
from gramtable.storage.stores import RecordStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array, Ragged, offsets_of
from gramtable_schemas.blocks import encode_map, map_of, pack_records
from gramtable_schemas.checksums import checksum, file_checksum
from gramtable_schemas.manifest import BlockShard, Manifest, Retrieval, Store
from gramtable_schemas.markup import plain_line
from gramtable_schemas.passages import PassageRecord, decode_passage, decode_spellings, encode_passage
from gramtable_schemas.postings import Postings, buckets_for, encode_buckets
from gramtable_schemas.words import ENGLISH_STOP_WORDS, SNOWBALL, Analyzer

_LANGUAGES = ("en",)  # format 1 stemmed no other
_PASSAGES_AT_ONCE = 8192


def needs_migration(manifest: Manifest) -> bool:
    return "passages" in manifest.stores and not manifest.retrieval


def migrate(generation: Generation, folder: Path) -> Manifest:
    """Writes the two stores to a folder, and returns a manifest that names them. Sorted runs wait on disk."""
    manifest = generation.manifest
    assert manifest.tokenizer
    vocab_size, buckets = manifest.tokenizer.vocab_size, buckets_for(manifest.counts["select"]["tokens"])
    inverter = Inverter(Analyzer(_LANGUAGES), decode_spellings(generation.read(manifest.files["spellings"])))
    with closing(Disk(generation, only="passages")) as disk, TemporaryFile(dir=folder) as runs:
        old, uncached, sizes = RecordStore(manifest.stores["passages"], disk), Tiers(disk, 0), list[int]()
        batches = np.array_split(np.arange(len(old)), -(-len(old) // _PASSAGES_AT_ONCE))

        def read(numbers: Array) -> list[PassageRecord]:
            return [decode_passage(record, vocab_size) for record in old.read(numbers, uncached).to_bytes()]

        def passages(order: Array) -> Iterator[Ragged]:
            for numbers in batches:
                records = [
                    encode_passage(_with_place(record, number), vocab_size)
                    for record, number in zip(read(order[numbers]), numbers.tolist(), strict=True)
                ]
                run = inverter.run_of([decode_passage(record, vocab_size) for record in records], numbers)
                sizes.extend(runs.write(part.to_bytes()) for part in split(run, buckets, len(batches)))
                yield Ragged.of_bytes(records)

        def postings() -> Iterator[Ragged]:
            starts = offsets_of(np.array(sizes))
            for group in range(groups := len(batches)):
                parts = []
                for cell in range(group, len(sizes), groups):
                    runs.seek(starts[cell])
                    parts.append(Postings.from_bytes(np.frombuffer(runs.read(sizes[cell]), np.uint8)))
                numbers, records = encode_buckets(merge(parts), buckets, len(old))
                first, stop = group * buckets // groups, (group + 1) * buckets // groups
                yield records.spread(numbers - first, stop - first)

        known = dict[str, str]()  # so that each source is held once
        origins = (record.origin for numbers in batches for record in read(numbers))
        sources = np.array([known.setdefault(origin.source, origin.source) for origin in origins], object)
        stores = {
            "passages": _store(folder / "passages-00000.blocks", passages(sources.argsort(kind="stable"))),
            "postings": _store(folder / "postings-00000.blocks", postings()),
        }
    return replace(
        manifest, stores=manifest.stores | stores, retrieval=Retrieval(_LANGUAGES, ENGLISH_STOP_WORDS, SNOWBALL)
    )


def _with_place(record: PassageRecord, place: int) -> PassageRecord:
    """A place gives equal passages IDs of their own."""
    return record._replace(origin=record.origin._replace(title=plain_line(record.origin.title), place=place))


def _store(path: Path, pieces: Iterable[Ragged]) -> Store:
    maps, records = [], 0
    with path.open("w+b") as file:
        for packed in map(pack_records, pieces):
            file.write(packed.blocks.data)
            maps.append(map_of(packed))
            records += packed.records
        file.write(block_map := encode_map(maps))
        file.flush()
        written = (path.name, file.tell(), file_checksum(file.fileno()))
        blocks = sum(len(own.checksums) for own in maps)
    return Store(0, (BlockShard(*written, records, blocks, checksum(block_map)),))
