"""Runs the code of the last release beside today's, each in a process of its own."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RELEASE = "a598f30"
ROOT, PACKAGES = Path(__file__).parents[1], ("schemas", "runtime", "pipeline")


def unpack_release(folder: Path, commit: str = RELEASE) -> Path:
    archive = folder / f"{commit}.tar"
    subprocess.run(["git", "archive", f"--output={archive.resolve()}", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / commit)
    return folder / commit


def environment_of(checkout: Path) -> dict[str, str]:
    """Makes the `gramtable` command run a checkout's code."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(checkout / package) for package in PACKAGES)}


def process_importing_from(checkout: Path) -> ProcessPoolExecutor:
    """Starts one worker. The functions sent to it must come from a module that uses only the public interface."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_from, (checkout,))


def _import_from(checkout: Path) -> None:
    sys.path[:0] = [str(checkout / package) for package in PACKAGES]
