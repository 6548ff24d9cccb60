"""The `upgrade` command."""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gramtable.commands.arguments import Commands, Result, table_command
from gramtable.retrieval.migration import migrate, needs_migration
from gramtable.storage.generation import Generation, read_manifest
from gramtable.storage.hub import is_on_hub
from gramtable.storage.locations import local_folder, located
from gramtable_pipeline.writing import publishing
from gramtable_pipeline.writing.files import link_or_copy
from gramtable_schemas.calibration import CALIBRATION_SUFFIX
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import FORMAT_VERSION


def add_commands(commands: Commands) -> None:
    table_command(commands, "upgrade", _upgrade, fetches=False)


def _upgrade(arguments: argparse.Namespace) -> Result:
    """Index a table of format 1 again from its own passages, and keep the result. It needs no corpus and no Spark."""
    if is_on_hub(arguments.table):
        raise Error("A table on the Hub can't be changed. Download it, upgrade the folder, and upload that.")
    if not needs_migration(read_manifest(local_folder(arguments.table))):
        return {"upgraded": False}, f"{arguments.table} needs no upgrade."
    with (
        publishing.claim(located(arguments.table).resolve(), "phrases") as publisher,
        closing(Generation(local_folder(arguments.table))) as old,
        TemporaryDirectory(prefix="gramtable-") as scratch,
    ):
        old.verify()
        manifest, folder = migrate(old, Path(scratch)), publisher.new_generation()
        files = [*map(old.path, manifest.all_files()), *old.folder.glob(f"*{CALIBRATION_SUFFIX}")]
        for name, path in {path.name: path for path in (*files, *Path(scratch).iterdir())}.items():
            link_or_copy(path, folder / name)
        publisher.propose(replace(manifest, generation=folder.name, format_version=FORMAT_VERSION))
        publisher.publish()
    return {"upgraded": True}, f"{arguments.table} now has format {FORMAT_VERSION}."
