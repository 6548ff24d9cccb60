"""`inspect`, `verify` and `lookup`: the commands that read a table and run no model."""

import argparse
from contextlib import closing
from typing import Any

import gramtable
from gramtable.extras import needs_extra
from gramtable.sizes import format_size
from gramtable.storage.generation import Generation
from gramtable.table import reader_of
from gramtable_pipeline.cli.common import Commands, columns, show, table_command, utf8
from gramtable_pipeline.cli.summary import summarize

_SHOWN_CONTINUATIONS = 4


def add_commands(commands: Commands) -> None:
    table_command(commands, "inspect", _inspect)
    table_command(commands, "verify", _verify)
    table_command(commands, "lookup", _lookup).add_argument("text", type=utf8, metavar="TEXT")


def _inspect(arguments: argparse.Namespace) -> None:
    """Show what a table holds."""
    show(arguments, *summarize(arguments.table))


def _verify(arguments: argparse.Namespace) -> None:
    """Check every byte of a table against its checksums."""
    with closing(Generation(arguments.table)) as generation:
        generation.verify()
        files = generation.files()
    size = sum(file.size for file in files)
    text = f"{arguments.table} is whole: {len(files)} files, {format_size(size)}."
    show(arguments, {"ok": True, "files": len(files), "bytes": size}, text)


def _lookup(arguments: argparse.Namespace) -> None:
    """Show the longest phrase that ends at each token of a text, and what tends to follow it."""
    with needs_extra("model", "gramtable lookup"):
        from gramtable.model.tokenizer import plain_tokenizer
    with gramtable.open(arguments.table, dram=0) as table:
        tokenizer = plain_tokenizer(reader_of(table).tokenizer_json())

        def spell(token: int) -> str:
            return str(tokenizer.decode([token], skip_special_tokens=False))

        tokens = tokenizer.encode(arguments.text, add_special_tokens=False).ids
        found: list[dict[str, Any]] = []
        rows = [("token", "longest phrase", "ID", "count", "followed by")]
        for token, phrase_id in zip(tokens, table.match(tokens).tolist(), strict=True):
            if phrase_id < 0:
                found.append({"token": spell(token), "phrase": None})
                rows.append((repr(spell(token)), "-", "", "", ""))
                continue
            phrase = table.phrase(phrase_id)
            following = [(spell(int(t)), int(n)) for t, n in zip(*table.continuations(phrase_id), strict=True)]
            found.append({"token": spell(token), "phrase": {"id": phrase_id, **vars(phrase), "next": following}})
            likeliest = ", ".join(f"{text!r} {n:,}" for text, n in following[:_SHOWN_CONTINUATIONS])
            rows.append((repr(spell(token)), repr(phrase.text), str(phrase_id), f"{phrase.count:,}", likeliest))
    show(arguments, found, columns(rows))
