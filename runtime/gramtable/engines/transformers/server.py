"""Starts transformers' own server, with a table attached."""

from collections.abc import Callable, Sequence
from typing import Any

import typer
from transformers.cli.serve import Serve
from transformers.cli.serving.model_manager import ModelLoader

from gramtable_schemas.errors import Error


class _AttachingLoader(ModelLoader):  # type: ignore[misc]
    """Is pickled to the process that holds the model, where the table reopens."""

    def __init__(self, plain: ModelLoader, attach: Callable[[Any], object]) -> None:
        self.__dict__.update(vars(plain))
        self._attach = attach

    def load_model_and_processor(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        model, processor = super().load_model_and_processor(*args, **kwargs)
        self._attach(model)
        return model, processor


def serve(model: str, host: str, port: int, options: Sequence[str], attach: Callable[[Any], object]) -> None:
    """Serves a model until interrupted. `options` are those of `transformers serve`."""

    class AttachedServe(Serve):  # type: ignore[misc]
        loader: ModelLoader

        def run(self) -> None:
            if self.generation_state._continuous_batching:
                raise Error("The memory can't follow transformers' continuous batching. For that, serve with vLLM.")
            self.loader = _AttachingLoader(self.loader, attach)
            try:
                super().run()
            except RuntimeError as error:  # how it reports a model that has failed, in that model's process
                raise Error(str(error)) from error

        def run_api_servers(self, count: int) -> None:
            raise Error("With a table, transformers runs one API server. For more, serve with vLLM.")

    command = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    command.command()(AttachedServe)
    command([model, "--host", host, "--port", str(port), *options], prog_name="gramtable serve TABLE --")
