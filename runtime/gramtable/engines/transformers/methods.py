"""The methods that `attach` knows, and the check of its `methods` argument."""

from collections.abc import Callable
from typing import Any

from gramtable.decoding.continuations import Continuations
from gramtable.decoding.recall.method import Recall
from gramtable.decoding.step import Method
from gramtable.engines.attachment import as_list
from gramtable.engines.transformers.drafting import Drafting
from gramtable.engines.transformers.ngm import NGMInjection
from gramtable.engines.transformers.setup import Setup
from gramtable.engines.transformers.vectors import TFEngramInjection, Vectors
from gramtable.methods import NGM, TFEngram
from gramtable_schemas.errors import Error

# Methods that hook into the same layer run in this order.
METHODS: dict[str, Callable[[Setup], Method]] = {
    "continuations": lambda setup: Continuations(setup.memory),
    "recall": lambda setup: Recall(setup.memory),
    "ngm": NGMInjection,
    "tf_engram": TFEngramInjection,
    "vectors": Vectors,
    "drafting": Drafting,
}
BACK_OFF = "back_off"  # it applies nothing itself: it is the memory's gate on the others
_SETTINGS: dict[str, type] = {"ngm": NGM, "tf_engram": TFEngram}


def settings_by_name(methods: Any) -> dict[str, Any]:
    """Checks the methods that a user has chosen, each by its name or its settings, and returns their settings."""
    names, chosen = [*METHODS, BACK_OFF], dict[str, Any]()
    for method in as_list(methods):
        name = next((name for name, kind in _SETTINGS.items() if isinstance(method, kind)), method)
        if name not in names:
            raise Error(f"{method!r} is no method. The methods are: {', '.join(names)}.")
        kind = _SETTINGS.get(name)
        if kind and name in chosen:
            raise Error(f"methods= has {kind.__name__} twice. Give it once, with all its layers.")
        chosen[name] = kind and (method if isinstance(method, kind) else kind())
    if not chosen.keys() - {BACK_OFF}:
        raise Error(
            "methods= names nothing to apply. Leave it out for the default, or add one such as 'continuations'."
        )
    return chosen


def methods_for(setup: Setup) -> list[Method]:
    return [make(setup) for name, make in METHODS.items() if name in setup.settings]
