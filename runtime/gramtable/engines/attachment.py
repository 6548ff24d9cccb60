"""What the engines' `attach` share: changing a model for a while, and checking the arguments."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from gramtable_schemas.errors import Error

_MARK = "_gramtable_attached"


class Attachment(ABC):
    """Keeps a memory in a model until it is detached."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.resumed()

    def resumed(self) -> Self:
        """Attaches the memory again after `detach`, with none of the checks that making it took."""
        if hasattr(model := self._model, _MARK):
            raise Error(
                "This model already has a table attached. Leave that `with` block, or call its detach(), first."
            )
        with ExitStack() as changes:
            changes.enter_context(overridden(model, **{_MARK: self}))
            self._install(changes)
            self._changes = changes.pop_all()
        return self

    @abstractmethod
    def _install(self, changes: ExitStack) -> None:
        """Changes the model until `changes` is closed."""

    def detach(self) -> None:
        self._changes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


@contextmanager
def overridden(model: Any, **attributes: Any) -> Iterator[None]:
    """Sets attributes on the instance for a while. It may have its own, such as the `forward` that accelerate sets."""
    own = {name: vars(model)[name] for name in attributes if name in vars(model)}
    vars(model).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            vars(model).pop(name, None)  # the garbage collector ends nested ones in any order
        vars(model).update(own)


def no_table(given: object) -> Error:
    return Error(
        f"gramtable.attach takes a table from gramtable.open, not {type(given).__name__}. Only NGM needs none."
    )


def as_list(value: Any) -> Sequence[Any]:
    """Lists an argument that may be one value, a collection of them, or None."""
    if value is None:
        return []
    return list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
