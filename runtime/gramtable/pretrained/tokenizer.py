"""Loading a model's tokenizer, and telling whether it gives text the same IDs as a table's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from gramtable.pretrained.loading import auto_tokenizer
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

# Equal vocabularies can still differ in merges, normalisation and splitting. This text shows each.
_PROBE = (
    "The quick brown fox didn't pay $1,234,567.89 on 2024-02-29!  Internationalization, I'M SURE.\n\n"
    "\tdef snake_case(camelCase):\r\n        return {'naïve': \"Café\"}  # e\u0301 \ufb01 Straße Москва 東京 🙂 "
)


def plain_tokenizer(definition: str) -> Tokenizer:
    """Makes a tokenizer that neither cuts nor pads, and reads a special token's spelling as text."""
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def start_tokens(tokenizer: Tokenizer) -> list[int]:
    """Returns what it puts before a text, as Llama's and Gemma's do. Such a model reads badly without them."""
    encoding = tokenizer.encode(_PROBE)
    return list(encoding.ids[: encoding.special_tokens_mask.index(0)])


def load_tokenizer(model: str) -> Tokenizer:
    """Loads through transformers, which may adjust `tokenizer.json`: its IDs are those that users feed the model."""

    loaded = auto_tokenizer(model)
    tokenizer = plain_backend(loaded, model)
    # For a folder with no tokenizer files, transformers makes up one that has only special tokens.
    if Path(model).is_dir() and not ordinary_tokens(tokenizer):
        raise Error(f"The model folder '{model}' has no tokenizer. Save one there with tokenizer.save_pretrained.")
    return tokenizer


def plain_backend(tokenizer: Any, model: str) -> Tokenizer:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, Tokenizer):
        raise Error(f"The tokenizer of '{model}' is not a fast one. gramtable needs a model with a tokenizer.json.")
    return plain_tokenizer(backend.to_str())


def ordinary_tokens(tokenizer: Tokenizer) -> dict[str, int]:
    added = tokenizer.get_added_tokens_decoder()
    return {text: token for text, token in tokenizer.get_vocab().items() if token not in added}


def special_texts(added_tokens: Mapping[int, Any]) -> list[str]:
    """Lists the spellings that a text must not hold, or a chat template would take them for its own."""
    return [token.content for token in added_tokens.values() if token.special and len(token.content) > 1]


def is_same_tokenizer(table: Tokenizer, model: Tokenizer) -> bool:
    """Tells whether a model gives text the same IDs as a table does. Added tokens may differ."""
    return ordinary_tokens(table).items() <= model.get_vocab().items() and probe_ids(table) == probe_ids(model)


def tokenizer_checksum(tokenizer: Tokenizer) -> str:
    """Identifies a tokenizer. It leaves out added tokens, as `is_same_tokenizer` does."""
    vocabulary = ordinary_tokens(tokenizer)
    return checksum(json.dumps([sorted(vocabulary, key=vocabulary.__getitem__), probe_ids(tokenizer)]).encode())


def probe_ids(tokenizer: Tokenizer) -> list[int]:
    return list(tokenizer.encode(_PROBE, add_special_tokens=False).ids)
