"""What the commands share: their arguments, and how they print."""

import argparse
import json
from collections.abc import Callable
from typing import Any, TypeAlias, get_args

from gramtable.methods import DEFAULT_METHODS, METHODS
from gramtable.output import progress
from gramtable.pretrained.loading import Dtype
from gramtable.retrieval.search import RERANKER
from gramtable.storage.generation import read_manifest
from gramtable.storage.locations import address_of, local_folder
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


def add_methods(parser: argparse.ArgumentParser) -> None:
    others = ", ".join(name for name in METHODS if name not in DEFAULT_METHODS)
    about = f"default: {','.join(DEFAULT_METHODS)}; there are also {others}"
    parser.add_argument("--methods", type=lambda text: text.split(","), metavar="A,B", help=about)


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


def require_kind(arguments: argparse.Namespace, *kinds: str) -> None:
    manifest = read_manifest(arguments.table)
    if (kind := "phrases" if manifest.index else manifest.kind) not in kinds:
        raise Error(
            f"{arguments.address or arguments.table} is a table of {kind}, and this command is for tables of "
            f"{' or '.join(kinds)}. inspect and report take any table."
        )
