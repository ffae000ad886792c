"""Ctrl-C at each place in turn, where a timer would find the worst one once in a million tries."""

import itertools
import os
import sys

THREAD_CODE = ("threading.py", "threads.py", "concurrent", "stream")


class _Striker:
    """Python runs a signal's handler as a function starts, and as one in C returns."""

    def __init__(self, place, paths):
        self.to_go, self.paths = place, set(paths)
        self.where = None

    def __call__(self, frame, event, _):
        names = frame.f_code.co_filename.split(os.sep)
        if event in ("call", "c_return") and self.paths.intersection(names):
            self.to_go -= 1
            if not self.to_go:
                self.where = frame.f_code.co_filename, frame.f_lineno
                raise KeyboardInterrupt  # which also ends the profiling


def interrupted_everywhere(action, paths=THREAD_CODE):
    """Run ``action`` again and again, with Ctrl-C one place later each time, until it ends first.

    Only places in files or folders with these names count. Each is yielded after its run.
    """
    action()  # or a later run, with its caches filled, would end before its last places
    dropped = []  # Python drops what a finalizer raises
    sys.unraisablehook = lambda report: dropped.append(report.exc_type)
    for place in itertools.count(1):
        striker = _Striker(place, paths)
        dropped.clear()
        try:
            sys.setprofile(striker)
            action()
        except KeyboardInterrupt:
            pass
        else:
            sys.setprofile(None)
            if not striker.where:
                return
            assert dropped == [KeyboardInterrupt], f"Ctrl-C was lost at {striker.where}"
        yield striker.where
