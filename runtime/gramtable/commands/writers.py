"""Chooses what writes the replies of `ask` and `serve`: an upstream, vLLM, or a model in this process."""

import argparse
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gramtable.engines.writer import CHAT, Writer
from gramtable.extras import needs_extra
from gramtable.phrases.reader import PhraseReader
from gramtable.server.live import LiveTable
from gramtable.storage.sizes import parse_size
from gramtable_schemas.errors import Error

if TYPE_CHECKING:
    from gramtable.engines.local import LocalModel

UPSTREAM_KEY = "GRAMTABLE_UPSTREAM_API_KEY"


@contextmanager
def writer_for(arguments: argparse.Namespace, live: LiveTable) -> Iterator[Writer]:
    options, is_served = arguments.engine_options or [], arguments.engine_options is not None
    if arguments.upstream:
        flags = (vars(arguments)[name] for name in ("engine", "methods", "device", "dtype"))
        if options or arguments.strength != 1 or any(flags):
            raise Error("With --upstream no model runs here. Leave out the flags of an engine and of the memory.")
        with needs_extra("server", "--upstream"):
            from gramtable.engines.upstream import Upstream
        yield Upstream(arguments.upstream, os.environ.get(UPSTREAM_KEY), arguments.model, arguments.name)
        return
    writing: AbstractContextManager[Writer]
    with live.current() as table:
        name = arguments.model or _chat_model(table)
        path, is_gguf = os.path.expanduser(name), name.lower().endswith(".gguf")  # noqa: PTH111
        prefers_vllm = is_served and not is_gguf and not arguments.engine and find_spec("vllm")
        if arguments.engine == "vllm" or prefers_vllm:
            with needs_extra("vllm", "Serving with vLLM"):
                from gramtable.engines.vllm.server import vllm_upstream
                from gramtable.engines.vllm.settings import Settings
            settings = Settings(arguments.table, arguments.dram, path, arguments.strength, arguments.methods)
            options = ["--dtype", arguments.dtype or "auto", *options]
            writing = vllm_upstream(table, settings, arguments.name or name, arguments.device or "auto", options)
        else:
            is_gguf = arguments.engine == "llama.cpp" if arguments.engine else is_gguf
            writing = _local_writer(arguments, _local_model(arguments, path, is_gguf, options), name, table)
    with writing as writer:
        yield writer


def _chat_model(table: PhraseReader) -> str:
    with needs_extra("model", "With no --upstream or GGUF, answering"):
        from gramtable.pretrained.models import chat_model_for
    return chat_model_for(table.tokenizer.model)


def _local_model(arguments: argparse.Namespace, path: str, is_gguf: bool, options: list[str]) -> "LocalModel":
    if is_gguf:
        if arguments.dtype not in (None, "auto"):
            raise Error("A GGUF has its own precision. Leave out --dtype.")
        with needs_extra("llama-cpp", "Running a GGUF"):
            from gramtable.engines.llama_cpp.model import LlamaModel, load_llama
        return LlamaModel(load_llama(path, arguments.device or "auto", options))
    if options:
        raise Error("transformers takes no options after --. For the server's, see gramtable serve --help.")
    with needs_extra("model", "Running a model"):
        from gramtable.engines.transformers.model import TransformersModel
        from gramtable.pretrained.models import load_for_serving
    budget = parse_size(arguments.state_cache, "--state-cache")
    return TransformersModel(load_for_serving(path, arguments.device or "auto", arguments.dtype or "auto"), budget)


def _local_writer(
    arguments: argparse.Namespace, model: "LocalModel", name: str, table: PhraseReader
) -> AbstractContextManager[Writer]:
    from gramtable.engines.local import LocalWriter

    writer = LocalWriter(model, arguments.name or name, arguments.methods, arguments.strength)
    with writer.attached(CHAT, table):  # so that wrong methods fail now, and the first request need not wait
        return nullcontext(writer)
