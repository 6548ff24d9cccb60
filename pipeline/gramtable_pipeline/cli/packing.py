"""The `pack` command."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from gramtable.commands.arguments import Commands, Result, run_and_show
from gramtable.storage.locations import located
from gramtable_pipeline.cli.settings import add_settings, settings_for
from gramtable_pipeline.inspection.summary import summary_of
from gramtable_schemas.hashing import decode_hashing


def add_commands(commands: Commands) -> None:
    add_pack_arguments(commands.add_parser("pack", help=_pack.__doc__, description=_pack.__doc__))


def add_pack_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="a .safetensors file, or a folder of them")
    add("--tensor", metavar="NAME", help="the matrix, or the end of its name; leave it out to list the largest")
    add("--out", required=True, metavar="DIR", help="the table's folder or URL")
    add("--profile", action="append", default=[], metavar="CORPUS", help="put first the rows that this text touches")
    add("--hot-share", type=_share, default=0.1, metavar="X", help="of the rows, the most to put first (default: 0.1)")
    add("--model", help="hub name or folder of the profile's tokenizer (default: the checkpoint's folder)")
    add("--hashing", type=Path, metavar="FILE", help="how tokens address the rows, if the checkpoint doesn't say")
    add_settings(parser, "work, partitions or an ingest.* setting")
    add("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=partial(run_and_show, "pack", _pack))


def _share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 1, not {text}")
    return float(text)


def _pack(arguments: argparse.Namespace) -> Result:
    """Pack an embedding matrix from a checkpoint into a table of rows."""
    from gramtable_pipeline.rows.checkpoint import Checkpoint
    from gramtable_pipeline.rows.matrix import StoredMatrix
    from gramtable_pipeline.rows.pack import pack

    config = settings_for(arguments, "ingest.", "work", "partitions")
    matrix = StoredMatrix(Checkpoint(arguments.checkpoint.expanduser()), arguments.tensor)
    hashing = arguments.hashing and decode_hashing(arguments.hashing.read_bytes(), arguments.hashing)
    model = arguments.model or str(matrix.checkpoint.folder)
    manifest = pack(
        matrix,
        hashing,
        arguments.hot_share,
        replace(config, model=model, input=tuple(arguments.profile), out=arguments.out),
    )
    return summary_of(manifest, [], str(located(arguments.out)))
