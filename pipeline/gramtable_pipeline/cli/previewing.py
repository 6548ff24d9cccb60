"""The `preview` command."""

import argparse
import io
import json
import sys
from itertools import islice
from pathlib import Path

from gramtable.commands.arguments import Commands, positive
from gramtable.extras import needs_extra
from gramtable.output.wording import printable
from gramtable_pipeline.cli.settings import add_settings
from gramtable_pipeline.config import load_config


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("preview", help=_preview.__doc__, description=_preview.__doc__)
    parser.add_argument("sources", nargs="+", metavar="PATH", help="a file, folder, glob or hf:// dataset")
    parser.add_argument("--limit", type=positive, metavar="N", help="stop after N documents")
    parser.add_argument("--config", type=Path, metavar="CONF.toml", help="a build's settings")
    add_settings(parser)
    parser.set_defaults(run=_preview)


def _preview(arguments: argparse.Namespace) -> None:
    """Print the documents that a build would read, as JSON lines."""
    from gramtable_pipeline.sources.source import documents_in

    config = load_config(arguments.config, arguments.set).ingest
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with needs_extra("build", "This format"):
        for document in islice(documents_in(arguments.sources, config), arguments.limit):
            shown = {"id": document.id, "title": document.title, "url": document.url or None, "page": document.page}
            fields = {name: value for name, value in shown.items() if value is not None} | {"text": document.text}
            print(printable(json.dumps(fields, ensure_ascii=False), json.dumps))
