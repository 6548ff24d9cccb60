"""How a command ends: with a line of explanation and a status, and with no traceback for a user's mistake."""

import functools
import os
import sys
import warnings
from collections.abc import Callable

from gramtable.output import progress
from gramtable_schemas.errors import Error

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def exit_status(command: Callable[[], None], if_interrupted: str = "") -> int:
    log_once = functools.cache(progress.log)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log_once(f"warning: {message}")
            command()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return _BROKEN_PIPE
    except (Error, OSError) as error:
        progress.log(f"gramtable: error: {error}")
        return 1
    except KeyboardInterrupt:
        progress.log(f"gramtable: interrupted. {if_interrupted}".strip())
        return _INTERRUPTED
    return 0
