"""Index keys: a length byte, then big-endian tokens. Byte order is therefore (length, tokens) order."""

import numpy as np

from gramtable_schemas.arrays import Array, Ragged, offsets_of

MAX_PHRASE_TOKENS = 16
BOUNDARY = -1  # in a token stream: the end of a document, a gap in it, or padding
MARKER = 0xFFFFFFFF  # as an index value: no phrase, but the end of a longer one
ID_DTYPE = np.dtype("<u4")


def token_bytes_for(vocab_size: int) -> int:
    return max(2, -(-(vocab_size - 1).bit_length() // 8))


def encode_tokens(tokens: Array, token_bytes: int) -> Array:
    """Adds an axis that holds each token's bytes."""
    return tokens.astype(">u4", order="C").view(np.uint8).reshape(*tokens.shape, 4)[..., 4 - token_bytes :]


def encode_keys(phrases: Array, token_bytes: int) -> Ragged:
    """Makes the keys of `[n, length]` tokens."""
    count, length = phrases.shape
    keys = np.empty((count, 1 + length * token_bytes), np.uint8)
    keys[:, 0] = length
    keys[:, 1:] = encode_tokens(phrases, token_bytes).reshape(count, length * token_bytes)
    return Ragged(keys.reshape(-1), np.arange(count + 1) * keys.shape[1])


def decode_keys(keys: Ragged, token_bytes: int) -> Ragged:
    """Returns the tokens of keys of any lengths."""
    packed = np.delete(keys.values, keys.offsets[:-1]).reshape(-1, token_bytes)
    padded = np.zeros((len(packed), 4), np.uint8)
    padded[:, 4 - token_bytes :] = packed
    return Ragged(padded.view(">u4").reshape(-1).astype(np.int64), offsets_of(keys.lengths // token_bytes))
