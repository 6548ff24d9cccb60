"""The `--set` flag, for the commands that take settings."""

import argparse

from gramtable_pipeline.config import Config, load_config
from gramtable_schemas.errors import Error


def add_settings(parser: argparse.ArgumentParser, which: str = "a setting") -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"{which}; may be repeated")


def settings_for(arguments: argparse.Namespace, *starts: str) -> Config:
    """Reads `--set`, for a command that takes only the settings with one of these prefixes."""
    if others := [assignment for assignment in arguments.set if not assignment.startswith(starts)]:
        names = ", ".join(start + "*" * start.endswith(".") for start in starts)
        raise Error(f"This command takes only {names} settings, not '{others[0]}'. For a model use --model.")
    return load_config(None, arguments.set)
