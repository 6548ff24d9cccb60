"""The arguments of `attach` that choose how reads are hidden, checked against the model."""

from collections.abc import Collection
from typing import Any, NamedTuple

from gramtable.engines.transformers.architecture import checked_layer, layers_of
from gramtable.methods import as_list
from gramtable.storage.sizes import check_count
from gramtable_schemas.errors import Error

_GUESSES = ("continuations", "early_exit", "calibrated_exit")
_KINDS = ("known", *_GUESSES, "none")


class Prefetch(NamedTuple):
    known: bool = True
    guess: str | None = None
    exit_layer: int | None = None
    top_k: int = 1


def prefetch_of(model: Any, prefetch: str | Collection[str] | None, exit_layer: int | None, top_k: int) -> Prefetch:
    kinds = as_list(prefetch)
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise Error(f"prefetch={unknown[0]!r} is no kind of prefetch. The kinds are: {', '.join(_KINDS)}.")
    guesses = [kind for kind in _GUESSES if kind in kinds]
    if len(guesses) > 1:
        raise Error(f"prefetch takes only one way to guess the next token, not {' and '.join(guesses)}.")
    check_count("top_k", top_k)
    if guesses and not layers_of(model):
        raise Error(
            f"Found no list of layers in {type(model).__name__}, so it can't guess ahead. Use prefetch='known'."
        )
    return Prefetch("known" in kinds, next(iter(guesses), None), checked_layer(model, exit_layer, "exit_layer"), top_k)
