"""The methods by which a table changes a model, and the check of a user's choice among them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Any, Literal

from gramtable_schemas.errors import Error


class Access(IntEnum):
    """What an engine lets a method do. Each level includes those before it."""

    LOGITS, DRAFTS, HIDDEN_STATES = range(3)


# What each needs. Those that hook into the same layer run in this order.
METHODS = {
    "continuations": Access.LOGITS,
    "recall": Access.LOGITS,
    "ngm": Access.HIDDEN_STATES,
    "tf_engram": Access.HIDDEN_STATES,
    "vectors": Access.HIDDEN_STATES,
    "drafting": Access.DRAFTS,
    "back_off": Access.LOGITS,  # it applies nothing itself: it is the gate on the others
}
DEFAULT_METHODS = ("continuations", "vectors", "back_off", "recall")
_MOST_STRENGTH = 3  # far above it, probabilities overflow


@dataclass(frozen=True, kw_only=True)
class NGM:
    """Adds the mean input embeddings of the last two and three tokens to the hidden state. It needs no table."""

    layers: Sequence[int] | None = None  # of L, counted from 0; the default is 1 and L // 2 - 1
    strength: float = 0.1


@dataclass(frozen=True, kw_only=True)
class TFEngram:
    """Adds a matching phrase's vector to the hidden state: the longest one's, or the mean of all by their lengths."""

    layers: Sequence[int] | None = None
    strength: float = 0.1
    selection: Literal["longest", "weighted"] = "longest"


_SETTINGS: dict[str, type] = {"ngm": NGM, "tf_engram": TFEngram}


def chosen_methods(methods: Any, access: Access, has_passages: bool = True) -> dict[str, Any]:
    """Checks the methods that a user has given, each by its name or its settings, and returns their settings by name.

    For None, it returns the default ones that the engine and the table allow.
    """
    allowed, chosen = [name for name, needed in METHODS.items() if needed <= access], dict[str, Any]()
    if methods is None:
        return {name: None for name in DEFAULT_METHODS if name in allowed and (has_passages or name != "recall")}
    for method in as_list(methods):
        name = next((name for name, kind in _SETTINGS.items() if isinstance(method, kind)), method)
        if not isinstance(name, str) or name not in METHODS:
            raise Error(f"{method!r} is no method. The methods are: {', '.join(allowed)}.")
        if name not in allowed:
            lack = "shows no hidden states" if METHODS[name] is Access.HIDDEN_STATES else "takes no drafts"
            raise Error(f"This engine {lack}, so the methods are {', '.join(allowed)}, not {name}.")
        kind = _SETTINGS.get(name)
        if kind and name in chosen:
            raise Error(f"methods= has {kind.__name__} twice. Give it once, with all its layers.")
        chosen[name] = kind and (method if isinstance(method, kind) else kind())
    if not chosen.keys() - {"back_off"}:
        raise Error(
            "methods= names nothing to apply. Leave it out for the default, or add one such as 'continuations'."
        )
    return chosen


def checked_strength(strength: float) -> float:
    if not isinstance(strength, Real) or not 0 <= strength <= _MOST_STRENGTH:
        raise Error(f"strength must be a number from 0 to {_MOST_STRENGTH}, not {strength!r}. 0 is the bare model.")
    return float(strength)


def as_list(value: Any) -> Sequence[Any]:
    """Lists an argument that may be one value, a collection of them, or None."""
    if value is None:
        return []
    return list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
