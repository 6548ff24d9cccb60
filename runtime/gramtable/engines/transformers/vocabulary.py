"""Checks that a model gives text the same token IDs as a table does."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tokenizers import Tokenizer

from gramtable.engines.transformers.architecture import vocab_size_of
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import (
    is_same_tokenizer,
    load_tokenizer,
    ordinary_tokens,
    plain_backend,
    plain_tokenizer,
)
from gramtable_schemas.errors import Error


def check_tokenizer(model: Any, reader: PhraseReader, tokenizer: Any = None) -> None:
    """Compares the table's tokenizer with the given one, or else with the one that the model's name leads to."""
    name = model.name_or_path or type(model).__name__
    if type(tokenizer).__name__ == "MistralCommonBackend":  # it has no tokenizer.json, and its model has
        tokenizer = load_tokenizer(tokenizer.name_or_path or name)
    load = partial(_named_tokenizer, model) if tokenizer is None else partial(plain_backend, tokenizer, name)
    check_same_tokenizer(reader, load, name, vocab_size_of(model))


def check_same_tokenizer(reader: PhraseReader, load: Callable[[], Tokenizer], name: str, vocab_size: int) -> None:
    """Refuses a model that reads text as other IDs than the table does. Added tokens may differ."""
    ours = plain_tokenizer(reader.tokenizer_json())
    if vocab_size <= max(ordinary_tokens(ours).values()) or not is_same_tokenizer(ours, load()):
        raise Error(
            f"The model '{name}' has another tokenizer than '{reader.tokenizer.model}', for which {reader.path} was "
            f"built. Use a model with that tokenizer, or build a table with --set model={name}."
        )


def _named_tokenizer(model: Any) -> Tokenizer:
    remedy = "Pass tokenizer= to gramtable.attach, so that it can be compared with the table's."
    if not model.name_or_path:
        raise Error(f"This {type(model).__name__} has no name by which to load its tokenizer. {remedy}")
    try:
        return load_tokenizer(model.name_or_path)
    except Error as error:
        raise Error(f"{error} {remedy}") from error
