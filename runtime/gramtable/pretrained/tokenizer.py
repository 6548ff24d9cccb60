"""Loading a model's tokenizer, and telling whether it gives text the same IDs as a table's."""

import json
import warnings
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

# Equal vocabularies can still differ in merges, normalisation and splitting. This text shows each.
_PROBE = (
    "The quick brown fox didn't pay $1,234,567.89 on 2024-02-29!  Internationalization, I'M SURE.\n\n"
    "\tdef snake_case(camelCase):\r\n        return {'naïve': \"Café\"}  # e\u0301 \ufb01 Straße Москва 東京 🙂 "
)


def plain_tokenizer(definition: str) -> Tokenizer:
    """A tokenizer that neither cuts nor pads, and reads a special token's spelling as text."""
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def start_tokens(tokenizer: Tokenizer) -> list[int]:
    """What it puts before a text, as Llama's and Gemma's do. Such a model reads badly without them."""
    encoding = tokenizer.encode(_PROBE)
    return list(encoding.ids[: encoding.special_tokens_mask.index(0)])


def load_pretrained(loader: Any, name: str, what: str, **options: Any) -> Any:
    """Calls a Hugging Face loader, whose failures come as many types and at great length."""
    try:
        return loader(name, **options)
    except Exception as error:
        reason = str(error).strip().split("\n")[0]
        raise Error(
            f"Can't load the {what} '{name}'. Give a Hugging Face model that you can download, "
            f"or a folder that holds one. ({reason})"
        ) from error


def load_tokenizer(model: str) -> Tokenizer:
    """Through transformers, which may adjust `tokenizer.json`: its IDs are those that users feed the model."""
    from transformers import AutoTokenizer

    loaded = load_pretrained(AutoTokenizer.from_pretrained, model, "tokenizer of the model")
    tokenizer = plain_backend(loaded, model)
    # For a folder with no tokenizer files, transformers makes up one that has only special tokens.
    if Path(model).is_dir() and not _ordinary_tokens(tokenizer):
        raise Error(f"The model folder '{model}' has no tokenizer. Save one there with tokenizer.save_pretrained.")
    return tokenizer


def plain_backend(tokenizer: Any, model: str) -> Tokenizer:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, Tokenizer):
        raise Error(f"The tokenizer of '{model}' is not a fast one. gramtable needs a model with a tokenizer.json.")
    return plain_tokenizer(backend.to_str())


def _ordinary_tokens(tokenizer: Tokenizer) -> dict[str, int]:
    added = tokenizer.get_added_tokens_decoder()
    return {text: token for text, token in tokenizer.get_vocab().items() if token not in added}


def check_tokenizer(model: Any, reader: PhraseReader, tokenizer: Any = None) -> None:
    """Refuses a model that reads text as other IDs than the table does. Added tokens may differ."""
    name = model.name_or_path or type(model).__name__
    ours = plain_tokenizer(reader.tokenizer_json())
    vocabulary = _ordinary_tokens(ours)
    refusal = Error(
        f"The model '{name}' has another tokenizer than '{reader.tokenizer.model}', for which {reader.path} was built. "
        f"Use a model with that tokenizer, or build a table with --set model={name}."
    )
    if model.get_output_embeddings().weight.shape[0] <= max(vocabulary.values()):
        raise refusal
    theirs = _named_tokenizer(model) if tokenizer is None else plain_backend(tokenizer, name)
    if theirs is None:
        warnings.warn(
            f"Found no tokenizer for the model '{name}', so only the size of its vocabulary was checked against the "
            "table's. Pass tokenizer= to gramtable.attach.",
            stacklevel=4,
        )
        return
    same_vocabulary = vocabulary.items() <= theirs.get_vocab().items()
    if not same_vocabulary or _probe_ids(ours) != _probe_ids(theirs):
        raise refusal


def tokenizer_checksum(tokenizer: Tokenizer) -> str:
    """It leaves out added tokens, as `check_tokenizer` does."""
    vocabulary = _ordinary_tokens(tokenizer)
    return checksum(json.dumps([sorted(vocabulary, key=vocabulary.__getitem__), _probe_ids(tokenizer)]).encode())


def _named_tokenizer(model: Any) -> Tokenizer | None:
    try:
        return load_tokenizer(model.name_or_path) if model.name_or_path else None
    except Error:
        return None


def _probe_ids(tokenizer: Tokenizer) -> list[int]:
    return list(tokenizer.encode(_PROBE, add_special_tokens=False).ids)
