"""Engram's own choice of token classes, multipliers and primes."""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
from tokenizers import Tokenizer, normalizers

from gramtable_schemas.errors import Error
from gramtable_schemas.hashing import Hashing, orders_of, primes_from

MAX_ORDER, HEADS = 3, 8
_SEED_STRIDE = 10007  # between layers
_BLANKS = re.compile(r"[ \t\r\n]+")


def token_classes(tokenizer: Tokenizer) -> tuple[int, ...]:
    """Gives one class to tokens that differ only in case, accents, compatibility forms or spacing."""
    steps = [normalizers.NFKC(), normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()]
    fold = normalizers.Sequence(steps).normalize_str

    def name_of(token: int, text: str) -> str:
        if "\ufffd" in text:  # part of a character, which only the token's own spelling tells from others
            return str(tokenizer.id_to_token(token))
        folded = _BLANKS.sub(" ", fold(text))
        return folded if folded == " " else folded.strip() or text

    tokens = range(max(tokenizer.get_vocab().values()) + 1)
    texts = tokenizer.decode_batch([[token] for token in tokens], skip_special_tokens=False)
    numbers: dict[str, int] = {}
    return tuple(numbers.setdefault(name, len(numbers)) for name in map(name_of, tokens, texts))


def hashings_for(
    tokenizer: Tokenizer, head_rows: int, layers: Sequence[int], seed: int = 0, pad_token_id: int = 0
) -> list[Hashing]:
    classes, primes, orders = token_classes(tokenizer), primes_from(head_rows), orders_of(MAX_ORDER, HEADS)
    if not 0 <= pad_token_id < len(classes) or min([seed, head_rows - 1, *layers]) < 0:
        raise Error("head_rows must be above 0, layers and seed at least 0, and pad_token_id one of the tokens.")
    bound = np.iinfo(np.int64).max // (max(classes) + 1) // 2  # so that no product overflows

    def hashing(layer: int) -> Hashing:
        halves = np.random.default_rng(seed + _SEED_STRIDE * layer).integers(bound, size=MAX_ORDER)
        sizes = tuple(islice(primes, len(orders)))
        return Hashing(tuple((2 * halves + 1).tolist()), orders, sizes, classes[pad_token_id], classes=classes)

    return list(map(hashing, layers))
