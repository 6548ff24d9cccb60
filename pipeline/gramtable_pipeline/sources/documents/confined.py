"""Runs a converter in a process with bounds on its memory and time, so that a bad file costs only itself.

A few kilobytes of PDF or HTML can ask a parser for gigabytes, and no library here bounds that itself.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from gramtable_pipeline.sources import limits

Result = TypeVar("Result")

UNCONVERTED = "files that can't be converted"
# Each thread's stack counts as memory, and Spark gives a task one core.
_ONE_THREAD = dict.fromkeys(("TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"), "1")


class Unconverted(Exception):
    """A file can't be converted, for the reason given."""


def converted(converter: Callable[..., Result], markup: str | bytes, *hints: str) -> Result:
    """Returns what a converter makes of some markup."""
    if len(markup) > limits.CONVERTED_BYTES:
        raise Unconverted(f"it is larger than the limit of {limits.CONVERTED_BYTES >> 20} MiB for its format")
    process = _process(os.getpid())
    assert process.stdin
    assert process.stdout
    try:
        pickle.dump((converter, markup, hints), process.stdin)
        process.stdin.flush()
        result: Result | Exception = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        stop()
        if process.returncode == -signal.SIGPROF:
            raise Unconverted("it takes longer to convert than the limit for its size") from None
        memory = limits.CONVERSION_MEMORY >> 20
        raise Unconverted(f"it is damaged, or needs more memory to convert than the limit of {memory:,} MiB") from None
    if isinstance(result, Exception):
        raise result
    return result


def stop() -> None:
    """Ends the converters' process. The next file starts another."""
    _process(os.getpid()).communicate()
    _process.cache_clear()


@cache
def _process(parent: int) -> subprocess.Popen[bytes]:
    """Starts a parent's process, which ends with its input. Unlike multiprocessing's, it runs no user's script."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, env=os.environ | path | _ONE_THREAD)


def allow_time_for(size: int) -> None:
    """Sets when this process is ended. It goes by the processor's time, so a busy machine gives the same result."""
    signal.setitimer(signal.ITIMER_PROF, limits.CONVERSION_SECONDS * (1 + size / 2**20))


def serve() -> None:
    """Runs each converter that the parent sends, and sends back its result or the reason why there is none."""
    with suppress(ValueError):  # a lower limit is set already
        resource.setrlimit(resource.RLIMIT_DATA, (limits.CONVERSION_MEMORY, limits.CONVERSION_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    while True:  # until the end of the input raises EOFError
        converter, markup, hints = pickle.load(sys.stdin.buffer)
        allow_time_for(len(markup))
        try:
            result = converter(markup, *hints)
        except MemoryError:
            return
        except ModuleNotFoundError as error:
            result = error
        except Exception as error:  # each library has its own
            result = Unconverted(f"it can't be converted ({str(error)[:200].rstrip('.') or type(error).__name__})")
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(result, results)
        results.flush()
