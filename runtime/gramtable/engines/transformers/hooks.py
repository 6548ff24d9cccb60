"""Runs a table's step inside a model's forward pass, and gives the methods their places in it."""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch

from gramtable.decoding.contexts import contexts_at
from gramtable.decoding.step import EVERY_POSITION, CalibratedTable, Method, Step
from gramtable.engines.attachment import overridden
from gramtable.engines.transformers.architecture import hidden_of, layers_of
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error

Function = TypeVar("Function")
NO_FULL_GRAPH = (
    "A model can't be compiled with fullgraph=True while a table is attached, because the lookups run on the host "
    "in the middle of its forward pass. Leave fullgraph=False, or detach and use gramtable.logits_processor."
)


def uncompiled(function: Function) -> Function:
    """Keeps `torch.compile` from tracing a function, as it must not trace kernels and I/O."""
    return cast(Function, torch.compiler.disable(function, reason=NO_FULL_GRAPH))


class Positions(NamedTuple):
    """The tokens of a forward pass. Its new positions are numbered row by row."""

    tokens: Array  # [batch, all so far], with padding as boundaries
    new: int  # of each row
    kept: Array | slice  # the new positions that get logits
    position_ids: Array | None  # of the new positions

    def contexts(self, chosen: Array | slice = EVERY_POSITION) -> Array:
        """Returns a row for each of these new positions, which ends with its token."""
        if self.new == 1:
            return self.tokens[chosen]
        (batch, length), new = self.tokens.shape, self.new
        rows, columns = np.divmod(np.arange(batch * new)[chosen], new)
        columns += length - new
        position_ids = columns if self.position_ids is None else np.minimum(columns, self.position_ids[chosen])
        return contexts_at(self.tokens.reshape(-1), rows * length + columns, position_ids)


class ForwardPass:
    """What a method's hook is told. It has no `step` unless some method reads the table."""

    step: Step

    def __init__(self, positions: Positions) -> None:
        self.positions = positions


Change = Callable[[ForwardPass, torch.Tensor], torch.Tensor]  # of hidden states


class _Thread(threading.local):
    forward: ForwardPass | None = None  # None too where a part of the model is called on its own


class Hooks:
    """The index's pages are asked for at the start of a pass, and the records halfway to where they are needed."""

    def __init__(
        self, model: Any, table: CalibratedTable | None, methods: Sequence[Method], prefetch: bool = True
    ) -> None:
        self._model, self._methods, self._prefetch, self._thread = model, methods, prefetch, _Thread()
        self._table = table if table and table.methods else None

    def __reduce__(self) -> str:
        raise Error("A model can't be copied or pickled while a table is attached. Detach it first.")

    def install(self, changes: ExitStack) -> None:
        """Changes the model until `changes` is closed."""
        self._changes, self._layers = changes, layers_of(self._model)
        self._first_need, self._needs_every_position = len(self._layers) - 1, False
        for method in self._methods:
            self._is_reading = method.reads_table
            method.hook_into(self)
        if self._table and self._prefetch and self._layers:
            self._wrap(self._layers[(self._first_need + 1) // 2], self._prefetching)

    def enter(self, change: AbstractContextManager[Any]) -> None:
        """Keeps a change to the model for as long as the table is attached."""
        self._changes.enter_context(change)

    def _wrap(self, module: Any, wrapper: Callable[..., Any]) -> None:
        """Replaces a module's `forward`. `torch.compile` notices that, but not a new hook."""
        bare = module.forward

        @functools.wraps(bare)
        def forward(*args: Any, **kwargs: Any) -> Any:
            return wrapper(bare, *args, **kwargs)

        self.enter(overridden(module, forward=forward))

    def after_layer(self, layer: int, change: Change) -> None:
        """Changes a layer's output. The step then has a context for every new position."""
        self._needs_every_position |= self._is_reading
        self.watch_layer(layer, change)

    def watch_layer(self, layer: int, change: Change) -> None:
        """Does the same for a method that needs only the contexts that get logits."""
        if self._is_reading:
            self._first_need = min(self._first_need, layer)
        self._wrap(self._layers[layer], lambda bare, *args, **kwargs: self._changed(change, bare(*args, **kwargs)))

    def before_head(self, change: Change) -> None:
        """Changes the last hidden states, of the positions that get logits."""
        head = self._model.get_output_embeddings()
        self._wrap(head, lambda bare, hidden, *args, **kwargs: bare(self._changed(change, hidden), *args, **kwargs))

    def begin(self, positions: Positions) -> None:
        self._thread.forward = forward = ForwardPass(positions)
        if not self._table:
            return
        if self._needs_every_position:
            forward.step = self._table.begin(positions.contexts(), positions.kept, prefetch=False)
        else:
            forward.step = self._table.begin(positions.contexts(positions.kept), prefetch=False)
        if self._prefetch:
            forward.step.prefetch_index()

    def _prefetching(self, bare: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A break among the layers would cut their one graph into many. On a GPU the reads then run beside that graph.
        if not torch.compiler.is_compiling() and (forward := self._thread.forward):
            forward.step.prefetch()
        return bare(*args, **kwargs)

    @uncompiled
    def _changed(self, change: Change, output: Any) -> Any:
        if not (forward := self._thread.forward):
            return output
        hidden = change(forward, hidden_of(output))
        return hidden if isinstance(output, torch.Tensor) else (hidden, *output[1:])

    def finish(self, logits: torch.Tensor) -> None:
        """Corrects the logits in place: for a batch, a copy would cost more than all the rest."""
        if not (self._table and (forward := self._thread.forward)):
            return
        if (missing := self._table.vocab_size - logits.shape[-1]) > 0:  # the model has cut its head's padding off
            forward.step.apply(whole := torch.nn.functional.pad(logits, (0, missing), value=-torch.inf))
            logits.copy_(whole[..., :-missing])
        else:
            forward.step.apply(logits)

    def forget(self) -> None:
        self._thread.forward = None
