"""What the commands share: their arguments, and how they print."""

import argparse
import json
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

from gramtable.output import progress
from gramtable.retrieval.search import RERANKER
from gramtable.storage.locations import address_of, local_folder
from gramtable_pipeline.config import Config, Dtype, load_config
from gramtable_schemas.errors import Error

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Result = tuple[Any, str]  # for --json, and as text
Command = Callable[[argparse.Namespace], Result | None]

TABLE_HELP = "the table's folder, its URL in a bucket, or hf://OWNER/NAME"


def table_command(commands: Commands, name: str, run: Command, fetches: bool = True) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.add_argument("table", metavar="TABLE", help=TABLE_HELP)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def run_on_folder(arguments: argparse.Namespace) -> None:
        arguments.address = address_of(arguments.table)  # its folder is named by a hash
        if fetches:
            with progress.heartbeat("fetch"):
                arguments.table = local_folder(arguments.table)
        run_and_show(name, run, arguments)

    parser.set_defaults(run=run_on_folder)
    return parser


def run_and_show(name: str, run: Command, arguments: argparse.Namespace) -> None:
    with progress.heartbeat(name):
        result = run(arguments)
    if result:
        show(arguments, result)


def show(arguments: argparse.Namespace, result: Result) -> None:
    print(json.dumps(result[0], indent=2) if arguments.json else result[1], flush=True)


def add_settings(parser: argparse.ArgumentParser, which: str = "a setting") -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"{which}; may be repeated")


def add_methods(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--methods",
        type=lambda text: text.split(","),
        metavar="A,B",
        help="default: continuations,vectors,back_off,recall; there are also ngm, tf_engram and drafting",
    )


def add_search_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", help="where the table's encoder is, if it has moved")
    parser.add_argument("--reranker", metavar="MODEL", help=f"a cross-encoder (default: {RERANKER})")


def add_device_and_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1 and so on; the default is the GPU, if there is one")
    parser.add_argument("--dtype", choices=get_args(Dtype), help="of the model; the default suits the device")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not '{text}'")
    return int(text)


def utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError("is not valid UTF-8") from None
    return text


def some_text(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return utf8(text)


def settings_for(arguments: argparse.Namespace, *starts: str) -> Config:
    """Reads `--set`, for a command that takes only the settings with one of these prefixes."""
    if others := [assignment for assignment in arguments.set if not assignment.startswith(starts)]:
        names = ", ".join(start + "*" * start.endswith(".") for start in starts)
        raise Error(f"This command takes only {names} settings, not '{others[0]}'. For a model use --model.")
    return load_config(None, arguments.set)
