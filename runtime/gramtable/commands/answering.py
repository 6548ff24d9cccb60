"""`ask`, `serve` and `mcp`: the commands that answer from a table."""

import argparse
import asyncio
import os
import signal
import socket
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from gramtable.commands.arguments import (
    TABLE_HELP,
    Commands,
    add_device_and_dtype,
    add_methods,
    add_search_models,
    positive,
    run_and_show,
    some_text,
    utf8,
)
from gramtable.commands.replies import ReplyPrinter
from gramtable.commands.writers import UPSTREAM_KEY, writer_for
from gramtable.engines.writer import CHAT, Json
from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.output.wording import search_method
from gramtable.phrases.reader import PhraseReader
from gramtable.server.assistant import Assistant
from gramtable.server.live import LiveTable
from gramtable.storage.reader import Resources
from gramtable_schemas.errors import Error

_KEY = "GRAMTABLE_API_KEY"
_PARTING_SECONDS = 5  # that requests get to end, after Ctrl-C


def add_commands(commands: Commands) -> None:
    ask, serve, mcp = (
        commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__) for run in (_ask, _serve, _mcp)
    )
    for parser in (ask, serve, mcp):
        parser.add_argument("table", metavar="TABLE", help=TABLE_HELP)
        parser.add_argument("--dram", default="256MiB", metavar="SIZE", help="the table's budget (default: 256MiB)")
        add_search_models(parser)
    for parser in (ask, serve):
        parser.add_argument("--model", help="a GGUF file, hub name or folder, or the upstream's name for its model")
        parser.add_argument("--upstream", metavar="URL", help=f"an OpenAI-compatible server; its key is {UPSTREAM_KEY}")
        parser.add_argument(
            "--strict", action="store_true", help="say that the documents don't answer, and never guess"
        )
        parser.add_argument(
            "--state-cache", default="1GiB", metavar="SIZE", help="disk for states that it adds (default: 1GiB)"
        )
        add_device_and_dtype(parser)

    ask.add_argument("question", type=some_text, metavar="QUESTION")
    ask.add_argument("--under", type=utf8, metavar="PREFIX", help="only the passages whose source starts so")
    ask.add_argument("-k", type=positive, metavar="N", help="passages to read (default: as few as will do)")
    ask.add_argument("--max-new-tokens", type=positive, default=256, metavar="N", help="default: 256")
    ask.add_argument("--json", action="store_true", help="print the result as JSON")
    ask.set_defaults(
        run=partial(run_and_show, "ask", _ask), engine=None, name=None, engine_options=None, methods=None, strength=1.0
    )

    serve.epilog = "What follows -- goes to llama_cpp.Llama, or to vllm serve."
    serve.add_argument(
        "--engine",
        choices=("llama.cpp", "vllm", "transformers"),
        help="the default is llama.cpp for a GGUF, and otherwise vllm if it is installed, or else transformers",
    )
    serve.add_argument("--name", type=some_text, help="the model's name for clients (default: --model)")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine can reach")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000")
    serve.add_argument("--api-key", metavar="KEY", help=f"that clients must give (default: {_KEY})")
    serve.add_argument("--allow-host", action="append", default=[], metavar="NAME", help="another name of this server")
    serve.add_argument("--allow-origin", action="append", default=[], metavar="URL", help="a web page that may call it")
    serve.add_argument("--queue", type=positive, default=64, metavar="N", help="most requests at once (default: 64)")
    serve.add_argument("--strength", type=float, default=1.0, help="of the memory, from 0 to 3 (default: 1)")
    add_methods(serve)
    serve.set_defaults(run=_serve, engine_options=[])
    mcp.set_defaults(run=_mcp)


def _ask(arguments: argparse.Namespace) -> tuple[Json, str] | None:
    """Answer a question from the table, with its sources."""
    body = {
        "messages": [{"role": "user", "content": arguments.question}],
        "gramtable": {"under": arguments.under, "k": arguments.k},
        "max_tokens": arguments.max_new_tokens,
        "temperature": 0,
        "stream": True,
    }
    printer = ReplyPrinter(is_shown=not arguments.json)

    async def print_reply(assistant: Assistant) -> None:
        async with aclosing(assistant.chunks(CHAT, body)) as chunks:
            async for chunk in chunks:
                printer.add(chunk)

    with _live_table(arguments, needs_passages=True) as live, writer_for(arguments, live) as writer:
        asyncio.run(print_reply(Assistant(live, writer, arguments.strict)))
    return printer.result(), printer.sources()


def _serve(arguments: argparse.Namespace) -> None:
    """Serve a model with the table, at an OpenAI-compatible endpoint."""
    with needs_extra("server", "gramtable serve"):
        import uvicorn

        from gramtable.server.app import application
        from gramtable.server.guard import Guard
    key = os.environ.get(_KEY) if arguments.api_key is None else arguments.api_key
    guard = Guard(arguments.host, key, arguments.allow_host, [url.rstrip("/") for url in arguments.allow_origin])
    with (
        _bound(arguments.host, arguments.port) as listener,
        _live_table(arguments, needs_passages=arguments.strict or bool(arguments.upstream)) as live,
        writer_for(arguments, live) as writer,
    ):
        app = application(Assistant(live, writer, arguments.strict), guard, arguments.queue)
        options: dict[str, Any] = {"lifespan": "off", "ws": "none", "timeout_graceful_shutdown": _PARTING_SECONDS}
        host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
        progress.log(f"Serving at http://{host}:{listener.getsockname()[1]}/v1")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a child process is stopped too
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", **options)).run([listener])


def _mcp(arguments: argparse.Namespace) -> None:
    """Offer the table's search and fetch to an agent, over MCP on standard input and output."""
    with needs_extra("mcp", "gramtable mcp"):
        from gramtable.server.mcp import mcp_server
    with _live_table(arguments, needs_passages=True) as live:
        mcp_server(live).run()


def _bound(host: str, port: int) -> socket.socket:
    """Takes the port before the model has loaded. Clients are refused until the server listens."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise Error(f"Can't listen on {host}, port {port}. Give another --host or --port. ({error})") from error
    return listener


def _live_table(arguments: argparse.Namespace, needs_passages: bool) -> LiveTable:
    resources = Resources.parse(arguments.dram, 0, False, arguments.encoder, arguments.reranker)

    def opened() -> PhraseReader:
        """Loads the search's models too, so that no request waits for them."""
        table = PhraseReader(arguments.table, resources)
        if needs_passages or table.passages:
            by, lacking = (searcher := table.searcher).best_way
            progress.log(f"Searching by {search_method(by, searcher.has_vectors)}. {lacking}".strip())
        return table

    return LiveTable(arguments.table, opened)
