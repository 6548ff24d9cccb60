"""Starts llama-cpp-python's own server, with a table attached."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import uvicorn
from llama_cpp.server import app, cli, settings

from gramtable.pretrained.loading import load_pretrained

# The server's own would cut one client's stream short for the next client, and compute logits for the whole prompt.
_DEFAULTS = {"interrupt_requests": False, "logits_all": False, "verbose": False}


def serve(model: str, host: str, port: int, options: Sequence[str], attach: Callable[[Any], object]) -> None:
    """Serves a GGUF until interrupted. `options` are those of `python -m llama_cpp.server`."""
    parser = argparse.ArgumentParser(prog="gramtable serve TABLE --model GGUF --")
    cli.add_args_from_model(parser, settings.Settings)
    parser.set_defaults(model=model, host=host, port=port, **_DEFAULTS)
    arguments = parser.parse_args(options)
    server = cli.parse_model_from_args(settings.ServerSettings, arguments)
    models = [cli.parse_model_from_args(settings.ModelSettings, arguments)]
    application = load_pretrained(lambda _: app.create_app(None, server, models), model, "GGUF")
    assert app._llama_proxy
    attach(app._llama_proxy())  # with one model, it is never loaded again
    certificates = {"ssl_keyfile": server.ssl_keyfile, "ssl_certfile": server.ssl_certfile}
    uvicorn.run(application, host=server.host, port=server.port, **certificates)
