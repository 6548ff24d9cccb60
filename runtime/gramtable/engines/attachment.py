"""What the engines' `attach` share: changing a model for a while."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from gramtable_schemas.errors import Error

_MARK = "_gramtable_attached"


class Attachment(ABC):
    """Keeps a table in a model until it is detached."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.resumed()

    def resumed(self) -> Self:
        """Attaches the table again after `detach`, with none of the checks that making it took."""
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
