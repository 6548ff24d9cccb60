"""The arguments of `attach`, checked against the model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from gramtable.engines.transformers.architecture import layers_of
from gramtable.methods import NGM, TFEngram
from gramtable_schemas.errors import Error

GUESSES = ("continuations", "early_exit", "calibrated_exit")
_KINDS = ("known", *GUESSES, "none")
_SWITCHES = ("continuations", "vectors", "back_off", "drafting")
_INJECTIONS: dict[str, NGM | TFEngram] = {"ngm": NGM(), "tf_engram": TFEngram()}

Injection = TypeVar("Injection", NGM, TFEngram)


class Methods(NamedTuple):
    continuations: bool = False
    vectors: bool = False
    back_off: bool = False
    drafting: bool = False
    ngm: NGM | None = None
    tf_engram: TFEngram | None = None
    layer: int | None = None  # for `vectors`. What happens at a layer happens to its output.

    @property
    def applies_table(self) -> bool:
        return self.continuations or self.vectors or self.tf_engram is not None

    @property
    def weighs(self) -> bool:
        return self.tf_engram is not None and self.tf_engram.selection == "weighted"

    @property
    def vector_layers(self) -> list[int]:
        """The inner layers that need the table's vectors."""
        own = [self.layer] if self.vectors and self.layer is not None else []
        return [*own, *((self.tf_engram and self.tf_engram.layers) or ())]


class Prefetch(NamedTuple):
    known: bool = True
    guess: str | None = None
    exit_layer: int | None = None
    top_k: int = 4


def methods_of(model: Any, methods: Any, layer: int | None = None) -> Methods:
    chosen = [_INJECTIONS.get(method, method) if isinstance(method, str) else method for method in _listed(methods)]
    if unknown := [method for method in chosen if not isinstance(method, NGM | TFEngram) and method not in _SWITCHES]:
        raise Error(f"{unknown[0]!r} is no method. The methods are: {', '.join([*_SWITCHES, *_INJECTIONS])}.")
    if all(method == "back_off" for method in chosen):
        raise Error(
            "methods= names nothing to apply. Leave it out for the default, or add one such as 'continuations'."
        )
    ngm, tf_engram = _injection(model, chosen, NGM), _injection(model, chosen, TFEngram)
    if tf_engram and tf_engram.selection not in ("longest", "weighted"):
        raise Error(f"TFEngram's selection is 'longest' or 'weighted', not {tf_engram.selection!r}.")
    switches: dict[str, Any] = {name: name in chosen for name in _SWITCHES}
    return Methods(**switches, ngm=ngm, tf_engram=tf_engram, layer=checked_layer(model, layer, "layer"))


def _injection(model: Any, chosen: list[Any], kind: type[Injection]) -> Injection | None:
    found = [method for method in chosen if isinstance(method, kind)]
    if len(found) > 1:
        raise Error(f"methods= has {kind.__name__} twice. Give it once, with all its layers.")
    if not found:
        return None
    strength, layers, count = found[0].strength, found[0].layers, len(layers_of(model))
    if not isinstance(strength, int | float) or not math.isfinite(strength):
        raise Error(f"{kind.__name__}'s strength must be a number, not {strength!r}.")
    if not count or model.get_input_embeddings().weight.shape[1] != model.config.get_text_config().hidden_size:
        raise Error(f"{kind.__name__} needs a model with a list of layers that are as wide as its input embeddings.")
    asked = (min(1, count - 1), max(count // 2 - 1, 0)) if layers is None else _listed(layers)
    checked = {checked_layer(model, layer, f"{kind.__name__}'s layer") for layer in asked}
    if not checked - {None}:
        raise Error(f"{kind.__name__} needs at least one layer.")
    return replace(found[0], layers=sorted(layer for layer in checked if layer is not None))


def prefetch_of(model: Any, prefetch: str | Collection[str] | None, exit_layer: int | None, top_k: int) -> Prefetch:
    kinds = _listed(prefetch)
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise Error(f"prefetch={unknown[0]!r} is no kind of prefetch. The kinds are: {', '.join(_KINDS)}.")
    guesses = [kind for kind in GUESSES if kind in kinds]
    if len(guesses) > 1:
        raise Error(f"prefetch takes only one way to guess the next token, not {' and '.join(guesses)}.")
    if not isinstance(top_k, int) or top_k < 1:
        raise Error(f"top_k must be a whole number above 0, not {top_k!r}.")
    if guesses and not layers_of(model):
        raise Error(
            f"Found no list of layers in {type(model).__name__}, so it can't guess ahead. Use prefetch='known'."
        )
    return Prefetch("known" in kinds, next(iter(guesses), None), checked_layer(model, exit_layer, "exit_layer"), top_k)


def checked_layer(model: Any, layer: int | None, name: str) -> int | None:
    if layer is None:
        return None
    count = len(layers_of(model))
    if not isinstance(layer, int) or not -count <= layer < count:
        raise Error(f"{name}={layer!r} is not a layer of this model, which has {count}, counted from 0.")
    return layer % count


def _listed(value: Any) -> Sequence[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
