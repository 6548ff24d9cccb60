"""When in a forward pass each lookup starts and each result is used. The layers between hide the reads."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.utils.hooks import RemovableHandle

from gramtable.decoding.memory import Memory
from gramtable.decoding.step import Positions, Step
from gramtable.engines.transformers.architecture import hidden_of, layers_of
from gramtable.engines.transformers.guessing import Guess, Guesser, prefetch_guessed
from gramtable.engines.transformers.injections import gated_sum, ngm_memories
from gramtable.engines.transformers.options import Methods, Prefetch
from gramtable_schemas.errors import Error

Method = TypeVar("Method")


def uncompiled(method: Method) -> Method:
    """Lookups are NumPy and I/O, which `torch.compile` must not trace."""
    return cast(Method, torch.compiler.disable(method))


class _Pass(threading.local):
    """All are None where a part of the model is called on its own."""

    step: Step | None = None
    guess: Guess | None = None
    ngm: list[torch.Tensor] | None = None


class Schedule:
    """The index's pages are asked for at the start, and the rows halfway to where they are first needed."""

    def __init__(
        self, model: Any, methods: Methods, prefetch: Prefetch, memory: Memory | None, guesser: Guesser | None
    ) -> None:
        self._methods, self._known, self._memory, self._guesser = methods, prefetch.known, memory, guesser
        self._embeddings, self._everywhere = model.get_input_embeddings(), bool(methods.vector_layers)
        self._pass = _Pass()

    def __reduce__(self) -> str:
        raise Error("A model can't be copied or pickled while a table is attached. Detach it first.")

    def hook_into(self, model: Any) -> list[RemovableHandle]:
        layers, methods, hooks = layers_of(model), self._methods, []

        def after(layer: int, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
            hooks.append(layers[layer].register_forward_hook(functools.partial(self._after_layer, change)))

        if self._memory and self._known and layers:
            first_need = min(
                [len(layers) - 1, *methods.vector_layers, *([self._guesser.layer] if self._guesser else [])]
            )
            hooks.append(layers[(first_need + 1) // 2].register_forward_pre_hook(self._request))
        for injection, change in ((methods.ngm, self._add_ngm), (methods.tf_engram, self._add_tf_engram)):
            for layer in (injection and injection.layers) or ():
                after(layer, change)
        if methods.vectors and methods.layer is None:
            hooks.append(model.get_output_embeddings().register_forward_pre_hook(self._before_head))
        elif methods.vectors and methods.layer is not None:
            after(methods.layer, self._add_vectors)
        if self._guesser:
            after(self._guesser.layer, self._guess)
        return hooks

    @uncompiled
    def begin(self, positions: Positions) -> None:
        if self._memory:
            self._pass.step = step = Step(self._memory, positions, self._everywhere)
            if self._known:
                step.prefetch_index()
        if self._methods.ngm:
            self._pass.ngm = ngm_memories(self._embeddings, positions.tokens, positions.new, positions.ages)

    @uncompiled
    def _request(self, *_: Any) -> None:
        if self._pass.step:
            self._pass.step.prefetch_rows()

    @uncompiled
    def _before_head(self, _head: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        return (self._pass.step.add_vectors(inputs[0], at_head=True), *inputs[1:]) if self._pass.step else inputs

    @uncompiled
    def _after_layer(self, change: Callable[[torch.Tensor], torch.Tensor], _: Any, _inputs: Any, output: Any) -> Any:
        hidden = change(hidden_of(output))
        return hidden if isinstance(output, torch.Tensor) else (hidden, *output[1:])

    def _add_vectors(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._pass.step.add_vectors(hidden, at_head=False) if self._pass.step else hidden

    def _add_ngm(self, hidden: torch.Tensor) -> torch.Tensor:
        ngm, memories = self._methods.ngm, self._pass.ngm
        return gated_sum(hidden, memories, ngm.strength) if ngm and memories else hidden

    def _add_tf_engram(self, hidden: torch.Tensor) -> torch.Tensor:
        step, injection = self._pass.step, self._methods.tf_engram
        if not step or not injection or (embedding_map := step.memory.embedding_map) is None:
            return hidden
        memory = step.mapped_vectors(embedding_map, self._methods.weighs)
        return hidden if memory is None else gated_sum(hidden, [memory], injection.strength)

    def _guess(self, hidden: torch.Tensor) -> torch.Tensor:
        if self._pass.step and self._guesser:
            self._pass.guess = self._guesser.guess(self._pass.step, hidden)
        return hidden

    @uncompiled
    def finish(self, logits: torch.Tensor) -> torch.Tensor:
        step, guess = self._pass.step, self._pass.guess
        if not step:
            return logits
        corrected = step.add_continuations(logits)
        if guess:
            prefetch_guessed(step, guess)
        return corrected

    def forget(self) -> None:
        self._pass.step = self._pass.guess = self._pass.ngm = None
