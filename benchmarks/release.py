"""Runs the code of the last release beside today's, each in a process of its own."""

import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RELEASE = "9607bc8"
ROOT, PACKAGES = Path(__file__).parents[1], ("schemas", "runtime", "pipeline")


def unpack_release(folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", f"--output={archive.resolve()}", RELEASE, *PACKAGES], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / "release")
    return folder / "release"


def process_importing_from(checkout: Path) -> ProcessPoolExecutor:
    """Starts one worker. The functions sent to it must come from a module that uses only the public interface."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_from, (checkout,))


def _import_from(checkout: Path) -> None:
    sys.path[:0] = [str(checkout / package) for package in PACKAGES]
