"""Ctrl-C at every point of a call, one after another."""

import itertools
import sys


def interruptions(call, within):
    """Interrupts `call` at each point of these files in turn, and yields while its traceback is still alive.

    Python handles a signal when a function starts, when a generator resumes, and when a call into C returns.
    """
    for point in itertools.count():
        points = itertools.count()

        def interrupt(frame, event, _, point=point, points=points):
            is_within = frame.f_code.co_filename.endswith(within)
            if event in ("call", "c_return") and is_within and next(points) == point:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            call()
        except KeyboardInterrupt as interrupted:
            sys.setprofile(None)
            yield interrupted
        else:
            assert point > 5, "the call hardly ran in these files"
            return
        finally:
            sys.setprofile(None)
