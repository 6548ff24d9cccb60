"""A passage's record, and the file that spells each token, so that reading passages needs no tokenizer."""

import io
import json
import re
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash
import zstandard

from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.keys import encode_tokens, token_bytes_for
from gramtable_schemas.markup import plain

PASSAGE_TOKENS = 320
GAP_SPELLING = "…".encode()

_PIECE_OR_HASH = re.compile(r"#[0-9a-f]+\Z")
_SIZES = struct.Struct("<HH")


class Origin(NamedTuple):
    """Where a passage stands. A record of format 1 has only the first three."""

    source: str
    document: str
    title: str
    section: Sequence[str] = ()
    page: int | None = None
    url: str | None = None
    description: str = ""  # of its document, in that document's first passage
    place: int = 0  # among its document's passages

    def headings(self) -> list[str]:
        """Lists the title, the description and the section's headings, each once."""
        return list(dict.fromkeys(filter(None, (self.title, self.description, *self.section))))

    def labels(self) -> list[str]:
        """Lists all that is searched beside a passage's text. An ID counts if it is a path, whose words tell much."""
        name = _PIECE_OR_HASH.sub("", self.document)
        path = name if "/" in name or self.source.rpartition("/")[2] == name else None
        page = None if self.page is None else f"page {self.page}"
        return list(dict.fromkeys(filter(None, (*self.headings(), path, self.url, page))))


class PassageRecord(NamedTuple):
    tokens: Array  # with a boundary at each gap
    sentences: Array  # the token at which each starts
    origin: Origin
    key: int = 0  # the checksum of its record, once that has been decoded

    def searched(self, spellings: Sequence[bytes]) -> str:
        """Returns the text that is indexed, in which the title counts twice."""
        return "\n".join([self.origin.title, *self.origin.labels(), spell(self.tokens, spellings)])

    def rendered(self, spellings: Sequence[bytes]) -> str:
        """Returns what an encoder and a reranker read: the headings, and the text without its markup."""
        return "\n".join([*self.origin.headings(), plain(spell(self.tokens, spellings)).strip()])


def encode_passage(passage: PassageRecord, vocab_size: int) -> bytes:
    tokens = encode_tokens(passage.tokens + 1, token_bytes_for(vocab_size + 1)).tobytes()
    sizes = _SIZES.pack(len(passage.tokens), len(passage.sentences))
    origin = json.dumps(passage.origin, ensure_ascii=False, separators=(",", ":")).encode()
    return sizes + tokens + passage.sentences.astype("<u2").tobytes() + origin


def decode_passage(record: bytes, vocab_size: int) -> PassageRecord:
    (length, sentences), width = _SIZES.unpack_from(record), token_bytes_for(vocab_size + 1)
    padded, end = np.zeros((length, 4), np.uint8), _SIZES.size + length * width
    padded[:, 4 - width :] = np.frombuffer(record, np.uint8, length * width, _SIZES.size).reshape(length, width)
    starts = np.frombuffer(record, "<u2", sentences, end).astype(np.int64)
    origin, key = Origin(*json.loads(record[end + 2 * sentences :].decode())), xxhash.xxh3_64_intdigest(record)
    return PassageRecord(padded.view(">u4")[:, 0].astype(np.int64) - 1, starts, origin, key)


def encode_spellings(spellings: Sequence[bytes]) -> bytes:
    lengths = np.array([len(spellings), *map(len, spellings)], "<u4")
    return zstandard.compress(lengths.tobytes() + b"".join(spellings))


def decode_spellings(file: bytes) -> list[bytes]:
    """Returns each token's bytes, and last a gap's, so that a boundary indexes it."""
    data = zstandard.decompress(file)
    count = int.from_bytes(data[:4], "little")
    ends = (offsets_of(np.frombuffer(data, "<u4", count, 4)) + 4 * (count + 1)).tolist()
    return [*(data[start:stop] for start, stop in pairwise(ends)), GAP_SPELLING]


def encode_scorer(scorer: Mapping[str, Array]) -> bytes:
    """Writes the network that scores answers: a row for each feature, then the constants, then the output layer."""
    np.save(file := io.BytesIO(), np.vstack([scorer["hidden"], scorer["output"]]).astype("<f4"))
    return file.getvalue()


def decode_scorer(file: bytes) -> dict[str, Array]:
    weights = np.load(io.BytesIO(file), allow_pickle=False)
    return {"hidden": weights[:-1], "output": weights[-1]}


def spell(tokens: Array, spellings: Sequence[bytes]) -> str:
    return b"".join(map(spellings.__getitem__, tokens.tolist())).decode(errors="replace")
