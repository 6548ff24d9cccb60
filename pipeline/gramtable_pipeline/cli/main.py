"""The `gramtable` command, and the entry point of the scripts in jobs/."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from gramtable.commands import answering, search
from gramtable.output.exits import exit_status
from gramtable_pipeline.cli import building, cleaning, decoding, inspecting, packing, previewing, upgrading


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gramtable", description="A memory of a corpus for a frozen language model.")
    parser.add_argument("--version", action="version", version=version("gramtable"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (building, packing, cleaning, upgrading, previewing, inspecting, decoding, search, answering):
        group.add_commands(commands)
    words, passed_on = list(sys.argv[1:] if argv is None else argv), {}
    if words[:1] == ["serve"] and "--" in words:
        words, passed_on = words[: words.index("--")], {"engine_options": words[words.index("--") + 1 :]}
    return _run(argparse.Namespace(**vars(parser.parse_args(words)) | passed_on))


def run_job(last_stage: str | None = None) -> int:
    """Builds up to and including one stage, with the arguments of `gramtable build`."""
    about = f"Runs the {last_stage or 'last'} stage, and any before it that is not done."
    parser = argparse.ArgumentParser(description=about)
    building.add_build_arguments(parser, last_stage)
    return _run(parser.parse_args())


def run_pack_job() -> int:
    parser = argparse.ArgumentParser(description="Packs an embedding matrix, with a profile that Spark counts.")
    packing.add_pack_arguments(parser)
    return _run(parser.parse_args())


def _run(arguments: argparse.Namespace) -> int:
    gc.set_threshold(50_000)  # at Python's default, a fifth of importing torch goes on looking for garbage
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not (sys.stderr.isatty() and str(getattr(arguments, "table", "")).startswith("hf:")):  # a table may be large
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return exit_status(lambda: arguments.run(arguments))
