"""Checks that a model gives text the same token IDs as a table does."""

import warnings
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
    """Refuses a model that reads text as other IDs than the table does. Added tokens may differ."""
    name = model.name_or_path or type(model).__name__
    ours = plain_tokenizer(reader.tokenizer_json())
    refusal = Error(
        f"The model '{name}' has another tokenizer than '{reader.tokenizer.model}', for which {reader.path} was built. "
        f"Use a model with that tokenizer, or build a table with --set model={name}."
    )
    if vocab_size_of(model) <= max(ordinary_tokens(ours).values()):
        raise refusal
    theirs = _named_tokenizer(model) if tokenizer is None else plain_backend(tokenizer, name)
    if theirs is None:
        warnings.warn(
            f"Found no tokenizer for the model '{name}', so only the size of its vocabulary was checked against the "
            "table's. Pass tokenizer= to gramtable.attach.",
            stacklevel=4,
        )
        return
    if not is_same_tokenizer(ours, theirs):
        raise refusal


def _named_tokenizer(model: Any) -> Tokenizer | None:
    try:
        return load_tokenizer(model.name_or_path) if model.name_or_path else None
    except Error:
        return None
