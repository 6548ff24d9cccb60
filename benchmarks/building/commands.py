"""Times `gramtable build` from a cold start."""

import json
import subprocess
import sys
import time
from typing import NamedTuple


class Times(NamedTuple):
    askable: float  # the seconds until it published something
    complete: float


def times_of(command: list[str], environment: dict[str, str] | None = None) -> Times:
    started, published = time.perf_counter(), None
    with subprocess.Popen(command, env=environment, stdout=sys.stderr, stderr=subprocess.PIPE, text=True) as build:
        for line in build.stderr or ():
            print(line, end="", file=sys.stderr)
            published = published or ("can be searched" in line and time.perf_counter() - started)
    if build.returncode:
        raise SystemExit("The build failed.")
    complete = time.perf_counter() - started
    return Times(published or complete, complete)


def estimated_seconds(command: list[str]) -> float:
    figures = json.loads(subprocess.run([*command, "--dry-run", "--json"], stdout=subprocess.PIPE, check=True).stdout)
    return float(sum(figures["seconds"].values()))
