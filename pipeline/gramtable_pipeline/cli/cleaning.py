"""The `clean` command."""

import argparse

from gramtable.commands.arguments import Commands, Result, table_command
from gramtable.storage.hub import is_on_hub
from gramtable.storage.locations import located
from gramtable.storage.sizes import format_size
from gramtable_pipeline.writing.files import files_under, remove
from gramtable_pipeline.writing.work import Work, work_folder
from gramtable_schemas.errors import Error


def add_commands(commands: Commands) -> None:
    parser = table_command(commands, "clean", _clean, fetches=False)
    parser.add_argument("--work", default="", metavar="DIR", help="the work folder, if the build was given one")
    parser.add_argument("--all", action="store_true", help="also remove what a rebuild of this table could reuse")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be removed")


def _clean(arguments: argparse.Namespace) -> Result:
    """Remove the outputs of earlier builds from a table's work folder."""
    if is_on_hub(arguments.table):
        raise Error("A table on the Hub has no work folder. Give the folder or URL that it was built in.")
    table = located(arguments.table).resolve()
    folder = work_folder(table, arguments.work)
    if not folder.is_dir():
        raise Error(f"There is no work folder at {folder}. If the build was given another, name it with --work.")
    work = Work(folder, table)
    with work.claim():
        paths = work.unneeded(arguments.all)
        size = sum(file.stat().st_size for path in paths for file in files_under(path))
        if not arguments.dry_run:
            remove(*paths)
    names = [path.name for path in paths]
    summary = f"{'Would free' if arguments.dry_run else 'Freed'} {format_size(size)} in {folder}."
    return {"removed": names, "bytes": size}, "\n".join([*names, summary])
