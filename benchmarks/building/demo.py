"""`make demo` after its install, of the last commit and of the last release."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.release import RELEASE, environment_of, unpack_release


def run(corpus: str, scratch: Path, repeats: int) -> None:
    """Each compiles its kernels, as after a fresh install. The models are downloaded already."""
    seconds = {}
    for commit in (RELEASE, "HEAD"):
        (folder := scratch / f"demo-{commit}").mkdir()
        checkout, started = unpack_release(folder, commit), time.perf_counter()
        command = ["make", "demo", f"VENV={sys.prefix}", f"--assume-old={sys.prefix}/.ready"]
        subprocess.run(command, cwd=checkout, env=environment_of(checkout), stdout=sys.stderr, check=True)
        seconds[commit] = time.perf_counter() - started
    print(f"{seconds['HEAD']:.0f} s against {seconds[RELEASE]:.0f}: {seconds['HEAD'] / seconds[RELEASE]:.2f}")
