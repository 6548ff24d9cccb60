"""`preview`."""

import argparse
import io
import json
import re
import sys
from itertools import islice
from pathlib import Path

from gramtable.extras import needs_extra
from gramtable_pipeline.cli.common import Commands, add_settings, positive
from gramtable_pipeline.config import load_config

_DRIVES_TERMINAL_OR_ENDS_LINE = re.compile("[\x7f-\x9f\u2028\u2029]")


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("preview", help=_preview.__doc__, description=_preview.__doc__)
    parser.add_argument("sources", nargs="+", metavar="PATH", help="a file, folder, glob or hf:// dataset")
    parser.add_argument("--limit", type=positive, metavar="N", help="stop after N documents")
    parser.add_argument("--config", type=Path, metavar="CONF.toml", help="a build's settings")
    add_settings(parser)
    parser.set_defaults(run=_preview)


def _preview(arguments: argparse.Namespace) -> None:
    """Print the documents that a build would read, as JSON lines."""
    from gramtable_pipeline.sources.source import documents_of, find_source

    config = load_config(arguments.config, arguments.set).ingest
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with needs_extra("build", "This format"):
        sources = [find_source(name, config) for name in arguments.sources]
        documents = (document for source in sources for document in documents_of(source, config))
        for document in islice(documents, arguments.limit):
            line = json.dumps({"id": document.id, "title": document.title, "text": document.text}, ensure_ascii=False)
            print(_DRIVES_TERMINAL_OR_ENDS_LINE.sub(lambda found: f"\\u{ord(found[0]):04x}", line))
