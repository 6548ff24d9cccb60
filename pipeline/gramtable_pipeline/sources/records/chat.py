"""A conversation's turns, and their text as a model reads it."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.records.nested import SPEAKERS, prose_of, string_named
from gramtable_schemas.errors import Error

_ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}


class Turn(NamedTuple):
    role: str
    text: str


class BadConversation(Exception):
    """A template has rules that a conversation breaks, such as that the roles alternate."""


def turns_of(messages: list[Any]) -> list[Turn]:
    """Lists the turns that have text. Those with no speaker alternate, and the user begins."""
    speakers = (string_named(item, SPEAKERS) or ("user", "assistant")[at % 2] for at, item in enumerate(messages))
    return [turn for turn in map(Turn, speakers, map(prose_of, messages)) if turn.text]


def rendered(turns: Iterable[Turn], model: str) -> str:
    """Applies a model's chat template. Special tokens become gaps, or the table would teach their spelling as text."""
    from jinja2 import TemplateError

    tokenizer, special = _loaded(model)
    messages = [{"role": _ROLES.get(role.lower(), role.lower()), "content": text} for role, text in turns]
    try:
        return special.sub(GAP, tokenizer.apply_chat_template(messages, tokenize=False))
    except TemplateError as error:
        raise BadConversation(error) from error


def template_of(model: str) -> list[str]:
    """Returns all that decides how a model renders conversations."""
    tokenizer, special = _loaded(model)
    return [str(tokenizer.chat_template), special.pattern]


@cache
def _loaded(model: str) -> tuple[Any, re.Pattern[str]]:
    from gramtable.pretrained.loading import auto_tokenizer

    tokenizer = auto_tokenizer(model, "tokenizer for ingest.chat_template")
    if not tokenizer.chat_template:
        raise Error(f"The model '{model}' has no chat template. Set ingest.chat_template to one that has, or unset it.")
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return tokenizer, re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or GAP)
