"""A passage's record, and the file that spells each token, so that reading passages needs no tokenizer."""

import io
import json
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import zstandard

from gramtable_schemas.arrays import Array, offsets_of
from gramtable_schemas.keys import encode_tokens, token_bytes_for

PASSAGE_TOKENS = 320
GAP_SPELLING = "…".encode()

_SIZES = struct.Struct("<HH")


class PassageRecord(NamedTuple):
    tokens: Array  # with a boundary at each gap
    sentences: Array  # the token at which each starts
    origin: bytes  # JSON: its source, and its document's ID and title

    @property
    def title(self) -> str:
        return str(json.loads(self.origin)[2])


def encode_origin(source: str, document: str, title: str) -> bytes:
    return json.dumps([source, document, title], ensure_ascii=False, separators=(",", ":")).encode()


def encode_passage(passage: PassageRecord, vocab_size: int) -> bytes:
    tokens = encode_tokens(passage.tokens + 1, token_bytes_for(vocab_size + 1)).tobytes()
    sizes = _SIZES.pack(len(passage.tokens), len(passage.sentences))
    return sizes + tokens + passage.sentences.astype("<u2").tobytes() + passage.origin


def decode_passage(record: bytes, vocab_size: int) -> PassageRecord:
    (length, sentences), width = _SIZES.unpack_from(record), token_bytes_for(vocab_size + 1)
    padded, end = np.zeros((length, 4), np.uint8), _SIZES.size + length * width
    padded[:, 4 - width :] = np.frombuffer(record, np.uint8, length * width, _SIZES.size).reshape(length, width)
    starts = np.frombuffer(record, "<u2", sentences, end).astype(np.int64)
    return PassageRecord(padded.view(">u4")[:, 0].astype(np.int64) - 1, starts, record[end + 2 * sentences :])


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
