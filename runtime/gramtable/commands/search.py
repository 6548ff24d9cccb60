"""The `search` command."""

import argparse
from contextlib import closing
from dataclasses import asdict
from typing import get_args

from gramtable.commands.arguments import (
    Commands,
    Result,
    add_search_models,
    positive,
    require_kind,
    some_text,
    table_command,
    utf8,
)
from gramtable.output import progress
from gramtable.output.wording import printable, search_method
from gramtable.phrases.reader import PhraseReader
from gramtable.retrieval.passages import reference
from gramtable.retrieval.search import By
from gramtable.storage.reader import Resources


def add_commands(commands: Commands) -> None:
    search = table_command(commands, "search", _search)
    search.add_argument("text", type=some_text, metavar="TEXT")
    search.add_argument("-k", "--limit", type=positive, default=3, metavar="N", help="how many (default: 3)")
    search.add_argument("--under", type=utf8, metavar="PREFIX", help="only the passages whose source starts so")
    search.add_argument("--by", choices=get_args(By), help="default: the best that the table and the install allow")
    add_search_models(search)


def _search(arguments: argparse.Namespace) -> Result:
    """Find the passages that best fit a text, and show where each came from."""
    require_kind(arguments, "phrases")
    resources = Resources(0, encoder=arguments.encoder, reranker=arguments.reranker)
    with closing(PhraseReader(arguments.table, resources)) as reader:
        searcher = reader.searcher
        asked, lacking = (arguments.by, "") if arguments.by else searcher.best_way
        found, by = searcher.search(arguments.text, arguments.limit, arguments.under, asked)
    why = lacking or "The other models don't read this language." * (by != asked)
    progress.log(f"Searched by {search_method(by, searcher.has_vectors)}. {why}".strip())
    shown = [
        f"{place}. {printable(reference(vars(passage)))}, score {passage.score:.2f}\n"
        + "\n".join(f"   {printable(line.expandtabs())}".rstrip() for line in passage.text.split("\n"))
        for place, passage in enumerate(found, 1)
    ]
    nothing = f"No passage{' under that prefix' * bool(arguments.under)} shares a word with this text."
    return {"by": by, "passages": list(map(asdict, found))}, "\n\n".join(shown) or nothing
