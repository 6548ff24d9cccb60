"""The runtime's lines, its size when installed with no extra, and its import time beside NumPy's."""

import subprocess
import tempfile
import venv
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.turns import median_milliseconds
from gramtable.output.wording import columns
from gramtable.storage.sizes import format_size

ROOT, REPEATS = Path(__file__).parents[1], 21
PROGRAMS = ("pass", "import numpy", "import gramtable")


def lines_in(folder: str) -> int:
    return sum(len(file.read_text().splitlines()) for file in (ROOT / folder).rglob("*.py"))


def installed_sizes(environment: Path) -> list[tuple[str, str]]:
    found = metadata.distributions(path=list(map(str, environment.glob("lib/*/site-packages"))))
    sizes = {each.name: sum(Path(file.locate()).stat().st_size for file in each.files or ()) for each in found}
    sizes = {name: size for name, size in sorted(sizes.items()) if name not in ("pip", "setuptools")}
    return [(name, format_size(size)) for name, size in (*sizes.items(), ("in all", sum(sizes.values())))]


def main() -> None:
    rows = [(folder, f"{lines_in(folder):,} lines") for folder in ("schemas", "runtime", "runtime/gramtable/decoding")]
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(scratch, with_pip=True)
        run, python = partial(subprocess.run, check=True, cwd=scratch), f"{scratch}/bin/python"
        run([python, "-m", "pip", "install", "--quiet", "-c", ROOT / "constraints.txt", ROOT])
        rows += installed_sizes(Path(scratch))
        times = median_milliseconds([partial(run, [python, "-c", program]) for program in PROGRAMS], REPEATS)
    rows += [(program, f"{time - times[0]:.0f} ms") for program, time in zip(PROGRAMS[1:], times[1:], strict=True)]
    print(columns(rows))


if __name__ == "__main__":
    main()
