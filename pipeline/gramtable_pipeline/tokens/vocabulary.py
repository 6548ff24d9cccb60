"""Text → token streams, and tokens → text."""

import functools
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable.storage.locations import Location
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.tokens.spelling import Speller, spellings_of
from gramtable_pipeline.tokens.windows import WINDOW_CHARACTERS, encode_in_windows
from gramtable_pipeline.tokens.word_cache import WordCache, splits_before_spaces
from gramtable_pipeline.writing.files import write_file
from gramtable_schemas.arrays import Ragged, offsets_of
from gramtable_schemas.checksums import checksum
from gramtable_schemas.keys import BOUNDARY, decode_keys, token_bytes_for
from gramtable_schemas.manifest import TokenizerInfo
from gramtable_schemas.passages import GAP_SPELLING


@dataclass(frozen=True)
class Vocabulary:
    """What a task needs of the tokenizer. Its definition is megabytes, so it travels as a path in the work folder."""

    info: TokenizerInfo
    path: Location

    @property
    def token_bytes(self) -> int:
        return token_bytes_for(self.info.vocab_size)

    def tokenizer(self) -> Tokenizer:
        return _load(self.path)

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Tokenizes as `encode_texts` does, and faster for much text."""
        cache = _word_cache(self.path)
        return _as_stream(cache.encode, texts) if cache else encode_texts(self.tokenizer(), texts)

    def spellings(self) -> list[bytes]:
        """Returns each token's bytes, and last a gap's, so that a boundary indexes it."""
        return _spellings(self.path, self.info.vocab_size)

    def tokens_and_texts(self, keys: Ragged) -> tuple[Ragged, Ragged]:
        tokens = decode_keys(keys, self.token_bytes)
        return tokens, _speller(self.path, self.info.vocab_size).texts(tokens)


def stored_vocabulary(tokenizer: Tokenizer, model: str, folder: Location) -> Vocabulary:
    definition = tokenizer.to_str().encode()
    info = TokenizerInfo(model, max(tokenizer.get_vocab().values()) + 1, checksum(definition))
    vocabulary = Vocabulary(info, folder / f"tokenizer-{info.fingerprint}.json")
    write_file(vocabulary.path, definition)
    return vocabulary


@functools.lru_cache(maxsize=2)
def _load(path: Location) -> Tokenizer:
    return plain_tokenizer(path.read_bytes().decode())


@functools.lru_cache(maxsize=1)
def _word_cache(path: Location) -> WordCache | None:
    return WordCache(_load(path)) if splits_before_spaces(_load(path)) else None


@functools.lru_cache(maxsize=1)
def _speller(path: Location, vocab_size: int) -> Speller:
    return Speller(_load(path), vocab_size)


@functools.lru_cache(maxsize=1)
def _spellings(path: Location, vocab_size: int) -> list[bytes]:
    return [*spellings_of(_load(path), vocab_size), GAP_SPELLING]


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    """Returns each text's int32 tokens, with a boundary at each gap and at the end."""

    def encode(pieces: list[str]) -> Ragged:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(pieces, add_special_tokens=False)]
        offsets = offsets_of(np.fromiter(map(len, ids), np.int64, len(ids)))
        return Ragged(np.fromiter(chain.from_iterable(ids), np.int32, offsets[-1]), offsets)

    return _as_stream(encode, texts)


def _as_stream(encode: Callable[[list[str]], Ragged], texts: Sequence[str]) -> Ragged:
    if all(len(text) <= WINDOW_CHARACTERS for text in texts):
        return _with_boundaries(encode, texts)
    stream, offsets = array("i"), [0]  # it grows in place, where joining the parts would hold them twice
    for text in texts:
        for tokens in encode_in_windows(lambda window: _with_boundaries(encode, [window]).values[:-1], text):
            stream.frombytes(tokens.tobytes())
        stream.append(BOUNDARY)
        offsets.append(len(stream))
    return Ragged(np.frombuffer(stream, "<i4"), np.array(offsets))


def _with_boundaries(encode: Callable[[list[str]], Ragged], texts: Sequence[str]) -> Ragged:
    pieces = [text.split(GAP) for text in texts]
    tokens, bounds = encode(list(chain.from_iterable(pieces)))
    firsts = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))
    return Ragged(np.insert(tokens, bounds[1:], BOUNDARY).astype("<i4", copy=False), bounds[firsts] + firsts)


def encode_in_context(tokenizer: Tokenizer, before: str, texts: Sequence[str]) -> list[list[int]]:
    """Tokenizes each text where it follows `before`. One that would share a token with that gets no tokens."""
    lead = tokenizer.encode(before.rstrip(" "), add_special_tokens=False).ids
    encodings = tokenizer.encode_batch_fast([before + text for text in texts], add_special_tokens=False)
    return [ids[len(lead) :] if (ids := encoding.ids)[: len(lead)] == lead else [] for encoding in encodings]
