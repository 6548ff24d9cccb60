"""The commands that read a table and run no language model."""

import argparse
from contextlib import closing
from pathlib import Path

import gramtable
from gramtable.commands.arguments import (
    Commands,
    Result,
    positive,
    require_kind,
    some_text,
    table_command,
    utf8,
)
from gramtable.extras import needs_extra
from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.fetching import published_manifest
from gramtable.storage.generation import Generation
from gramtable.storage.hub import is_on_hub
from gramtable.storage.locations import local_folder, located
from gramtable.storage.reader import Resources
from gramtable.storage.sizes import format_size, parse_size
from gramtable_pipeline.inspection.lookup_cache import export_lookup_cache
from gramtable_pipeline.inspection.summary import summarize
from gramtable_pipeline.writing.publishing import verify_objects
from gramtable_schemas.manifest import GENERATION_NAME, MANIFEST_NAME, decode_manifest

_OTHER_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".txt")
_LOOKUP_CACHE_SIZE = "32MiB"


def add_commands(commands: Commands) -> None:
    table_command(commands, "inspect", _inspect)
    table_command(commands, "verify", _verify, fetches=False)
    report = table_command(commands, "report", _report)
    report.add_argument("--out", required=True, metavar="FILE", help="the page to write")

    lookup = table_command(commands, "lookup", _lookup)
    lookup.add_argument("text", type=utf8, metavar="TEXT")
    lookup.add_argument(
        "--dram", default="256MiB", metavar="SIZE", help="the budget to show tiers for (default: 256MiB)"
    )
    lookup.add_argument("--gpu", default="0", metavar="SIZE", help="the same for the GPU (default: 0)")

    neighbors = table_command(commands, "neighbors", _neighbors)
    neighbors.add_argument("text", type=some_text, metavar="TEXT")
    neighbors.add_argument("-k", "--limit", type=positive, default=10, metavar="N", help="how many (default: 10)")
    neighbors.add_argument("--encoder", help="where the table's encoder is, if it has moved")

    export = table_command(commands, "export", _export)
    export.add_argument("--out", required=True, metavar="PATH", help="a new file, or for Parquet also a new folder")
    export.add_argument("--format", choices=("parquet", "llama.cpp"), default="parquet", help="default: parquet")
    export.add_argument("--max-size", metavar="SIZE", help=f"of a llama.cpp cache (default: {_LOOKUP_CACHE_SIZE})")


def _inspect(arguments: argparse.Namespace) -> Result:
    """Show what a table holds."""
    return summarize(arguments.table, arguments.address)


def _verify(arguments: argparse.Namespace) -> Result:
    """Check every byte of a table against its checksums."""
    if not is_on_hub(arguments.table) and isinstance(table := located(arguments.table), BucketPath):
        verify_objects(table, manifest := decode_manifest(published_manifest(table), table / MANIFEST_NAME))
        files = manifest.all_files()
    else:
        arguments.table = local_folder(arguments.table)
        with closing(Generation(arguments.table)) as generation:
            generation.verify()
            files = generation.files()
    size = sum(file.size for file in files)
    text = f"{arguments.address or arguments.table} is whole: {len(files)} files, {format_size(size)}."
    return {"ok": True, "files": len(files), "bytes": size}, text


def _report(arguments: argparse.Namespace) -> Result:
    """Write one HTML page about a table."""
    with needs_extra("build", "gramtable report"):
        from gramtable_pipeline.inspection.report import write_report
    out = _outside_table(arguments)
    if out.is_dir() or arguments.out.endswith("/"):
        raise gramtable.Error(f"{out} is a folder. Give --out a file's name, such as report.html.")
    write_report(arguments.table, out, arguments.address or arguments.table.resolve().name)
    return {"out": str(out)}, f"Wrote {out}."


def _lookup(arguments: argparse.Namespace) -> Result:
    """Mark the phrases that a text matches, with their rank, count, tier and likely next tokens."""
    with needs_extra("model", "gramtable lookup"):
        from gramtable_pipeline.inspection.lookup import look_up
    require_kind(arguments, "phrases")
    with gramtable.open(arguments.table, dram=0) as table:
        return look_up(table, arguments.text, Resources.parse(arguments.dram, arguments.gpu))


def _neighbors(arguments: argparse.Namespace) -> Result:
    """Find the phrases, or a state table's chunks, that are nearest in meaning to a text."""
    with needs_extra("search", "gramtable neighbors"):
        from gramtable_pipeline.inspection.meaning import nearest
    require_kind(arguments, "phrases", "states")
    return nearest(arguments.table, arguments.text, arguments.limit, arguments.encoder)


def _export(arguments: argparse.Namespace) -> Result:
    """Write a table's phrases, counts and vectors as Parquet, or its continuations as llama.cpp's lookup cache."""
    if arguments.format == "llama.cpp":
        return _export_lookup_cache(arguments)
    if arguments.max_size:
        raise gramtable.Error("--max-size is for --format llama.cpp. Parquet holds the whole table.")
    with needs_extra("build", "gramtable export"):
        from gramtable_pipeline.inspection.export import export
    require_kind(arguments, "phrases")
    out = _outside_table(arguments)
    if out.suffix in _OTHER_FORMATS:
        raise gramtable.Error(f"export writes Parquet, not {out.suffix}. Give --out a new folder, or a .parquet file.")
    with gramtable.open(arguments.table, dram=0) as table:
        files, phrases = export(table.reader, out), len(table)
    return {"out": str(out), "files": files, "phrases": phrases}, f"Wrote {phrases:,} phrases to {out}."


def _export_lookup_cache(arguments: argparse.Namespace) -> Result:
    require_kind(arguments, "phrases")
    out, budget = _outside_table(arguments), parse_size(arguments.max_size or _LOOKUP_CACHE_SIZE, "--max-size")
    with gramtable.open(arguments.table, dram=0) as table:
        phrases, size = export_lookup_cache(table.reader, out, budget), out.stat().st_size
    text = f"Wrote {phrases:,} phrases, {format_size(size)}, to {out}."
    return {"out": str(out), "phrases": phrases, "bytes": size}, text


def _outside_table(arguments: argparse.Namespace) -> Path:
    out, table = located(arguments.out).resolve(), arguments.table.resolve()
    if not isinstance(out, Path):
        raise gramtable.Error(f"This command writes to this machine, not to {out}. Give --out a path.")
    if not (folder := next(filter(Path.exists, out.parents))).is_dir():
        raise gramtable.Error(f"{folder} is not a folder, so it can't hold {out.name}. Choose another --out.")
    if out.is_relative_to(table) and (out.name == MANIFEST_NAME or GENERATION_NAME.match(str(out.relative_to(table)))):
        raise gramtable.Error(f"{out} is part of the table. Choose another --out.")
    return out
