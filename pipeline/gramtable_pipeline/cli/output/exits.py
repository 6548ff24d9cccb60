"""How a command ends: with a line of explanation and a status, and with no traceback for a user's mistake."""

import functools
import os
import sys
import warnings
from collections.abc import Callable

from gramtable_pipeline.cli.output import progress
from gramtable_schemas.errors import Error

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def exit_status(command: Callable[[], None], if_interrupted: str = "") -> int:
    say_once = functools.cache(progress.say)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say_once(f"warning: {message}")
            command()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return _BROKEN_PIPE
    except (Error, OSError) as error:
        progress.say(f"gramtable: error: {error}")
        return 1
    except KeyboardInterrupt:
        progress.say(f"gramtable: interrupted. {if_interrupted}".strip())
        return _INTERRUPTED
    return 0
