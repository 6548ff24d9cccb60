"""The `build` command."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gramtable.commands.arguments import Commands, Result, add_device_and_dtype, run_and_show, show
from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.output.wording import columns
from gramtable.storage.sizes import format_size
from gramtable_pipeline.cli.settings import add_settings
from gramtable_pipeline.config import Config, load_config, settings_of


def add_commands(commands: Commands) -> None:
    add_build_arguments(commands.add_parser("build", help=_build.__doc__, description=_build.__doc__), None)


def add_build_arguments(parser: argparse.ArgumentParser, last_stage: str | None) -> None:
    rows = [
        (f"  {key}", definition.metadata["about"] + ("" if value in (None, "", ()) else f" (default: {value})"))
        for key, definition, value in settings_of(Config())
    ]
    parser.epilog, parser.formatter_class = f"settings:\n{columns(rows)}", argparse.RawDescriptionHelpFormatter
    parser.add_argument("config", nargs="?", type=Path, metavar="CONF.toml", help="a file of settings")
    parser.add_argument("--input", action="append", metavar="PATH", help="a file, folder, glob or URL; may be repeated")
    parser.add_argument("--out", metavar="DIR", help="the table's folder or URL")
    add_settings(parser)
    add_device_and_dtype(parser)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--dry-run", action="store_true", help="only estimate entries, disk and time from a sample")
    modes.add_argument("--watch", action="store_true", help="keep running, and build again when an input changes")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=partial(run_and_show, "build", _build), last_stage=last_stage)


def _build(arguments: argparse.Namespace) -> Result | None:
    """Build a table from a corpus."""
    started = time.perf_counter()
    config = load_config(arguments.config, arguments.set)
    config = replace(config, input=tuple(arguments.input or config.input), out=arguments.out or config.out)
    config = replace(config, device=arguments.device or config.device, dtype=arguments.dtype or config.dtype)
    with needs_extra("build", "Building a table"):
        from gramtable_pipeline.builds.build import run_build, sources_of

        if arguments.dry_run:
            from gramtable_pipeline.builds.estimate import estimate

            figures = estimate(config, sources_of(config))
            return figures, _describe_estimate(figures)
        if arguments.watch:
            from gramtable_pipeline.builds.watching import watch

            progress.stop_heartbeats()
            watch(config, arguments.last_stage, partial(show, arguments))
        summary = run_build(config, arguments.last_stage)
    progress.log(f"{'total':<10}{time.perf_counter() - started:6.1f} s")
    return summary


def _describe_estimate(figures: dict[str, Any]) -> str:
    def about(name: str) -> str:
        return f"{float(f'{figures[name]:.2g}'):,.0f} {name}"

    def duration(seconds: float) -> str:
        return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds / 60:.1f} min"

    stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in figures["seconds"].items())
    rows = [
        ("corpus", f"{about('documents')}, {about('tokens')}"),
        ("table", f"{about('entries')}, {about('vectors')}"),
        ("disk", f"{format_size(figures['table_bytes'])}, and {format_size(figures['work_bytes'])} in the work folder"),
        ("time", f"{duration(sum(figures['seconds'].values()))} on {figures['cores']} local cores ({stages})"),
    ]
    return f"Estimates for a build from scratch. Nothing was written.\n{columns(rows)}"
