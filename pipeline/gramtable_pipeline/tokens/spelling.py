"""The text of a token, and of many phrases at once."""

import re
from itertools import pairwise

import numpy as np
from tokenizers import Tokenizer, decoders

from gramtable_schemas.arrays import Ragged, offsets_of, ranges

# A byte-level vocabulary writes visible Latin-1 bytes as themselves, and the others as the characters from 256 up.
_HIDDEN_BYTES = (*range(33), *range(127, 161), 173)
_BYTE_OF = {256 + place: byte for place, byte in enumerate(_HIDDEN_BYTES)}


def token_text(tokenizer: Tokenizer, token: int) -> str:
    """Spells one token. The bytes of a part of a character read as in SentencePiece: <0xE4>."""
    text: str = tokenizer.decode([token], skip_special_tokens=False)
    if "\ufffd" not in text:
        return text
    piece = str(tokenizer.id_to_token(token))
    if not isinstance(tokenizer.decoder, decoders.ByteLevel) or "\ufffd" in piece:
        return piece
    escaped = piece.translate(_BYTE_OF).encode("latin-1").decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda found: f"<0x{ord(found[0]) & 0xFF:02X}>", escaped)


def spellings_of(tokenizer: Tokenizer, vocab_size: int) -> list[bytes]:
    """Returns the bytes that each token stands for in the middle of a text. A special token has none."""
    lead = tokenizer.encode("a", add_special_tokens=False).ids
    before, is_byte_level = len(tokenizer.decode(lead)), isinstance(tokenizer.decoder, decoders.ByteLevel)
    spellings = []
    for token, text in enumerate(tokenizer.decode_batch([[*lead, token] for token in range(vocab_size)])):
        piece = str(tokenizer.id_to_token(token)) if "\ufffd" in text else ""
        if is_byte_level and piece and "\ufffd" not in piece:
            spellings.append(piece.translate(_BYTE_OF).encode("latin-1"))
        else:
            byte = re.fullmatch("<0x(..)>", piece)
            spellings.append(bytes.fromhex(byte[1]) if byte else text[before:].encode())
    return spellings


class Speller:
    """Spells many phrases at once.

    A byte-level token that is whole characters reads the same wherever it stands, so such phrases are joined here. The
    tokenizer decodes the others.
    """

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        self._tokenizer = tokenizer
        pieces = tokenizer.decode_batch([[token] for token in range(vocab_size)], skip_special_tokens=False)
        self._pieces = Ragged.of_bytes([piece.encode() for piece in pieces])
        is_byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
        self._needs_context = np.array([not is_byte_level or "\ufffd" in piece for piece in pieces])

    def texts(self, phrases: Ragged) -> Ragged:
        """Spells each phrase, in UTF-8."""
        tokens, bounds = phrases
        lengths = self._pieces.lengths[tokens]
        joined = Ragged(self._pieces.values[ranges(self._pieces.offsets[tokens], lengths)], offsets_of(lengths)[bounds])
        others = np.flatnonzero(np.diff(offsets_of(self._needs_context[tokens])[bounds]))
        flat, sizes = tokens[ranges(bounds[others], phrases.lengths[others])].tolist(), phrases.lengths[others]
        lists = [flat[start:stop] for start, stop in pairwise(offsets_of(sizes).tolist())]
        decoded = Ragged.of_bytes([text.encode() for text in self._tokenizer.decode_batch(lists, False)])
        starts, lengths = joined.offsets[:-1].copy(), joined.lengths
        starts[others], lengths[others] = len(joined.values) + decoded.offsets[:-1], decoded.lengths
        return Ragged(np.concatenate([joined.values, decoded.values])[ranges(starts, lengths)], offsets_of(lengths))
