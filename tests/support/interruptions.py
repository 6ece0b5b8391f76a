"""Running code at the n-th point inside the library at which Python could run a signal handler, or the collector.

The points are the interpreter's own. A signal that is tripped again as its handler returns is delivered at each of them
in turn, and so is a collection when the threshold is one allocation. Signals need the main thread.
"""

import _thread
import contextlib
import gc
import signal
import sys
from pathlib import Path

import gpu

_OURS = (str(Path(gpu.__file__).parent), contextlib.__file__)


class _Tripwire:
    """`wire[number]` trips a signal. Unlike a call, a subscript is not itself a point of delivery."""

    __getitem__ = staticmethod(_thread.interrupt_main)


class _Cycle:
    def __init__(self):
        self.itself = self


def _in_driver(frame):
    """The stand-in driver runs kernels through the package, where a real one would run no Python."""
    while frame is not None and not frame.f_code.co_filename.endswith("standin_kernels.py"):
        frame = frame.f_back
    return frame is not None


class Countdown:
    """Calls `action` at point number `nth` of a `run`. `places` lists those met, and `where` names that one."""

    def __init__(self, nth=None, action=None):
        self._nth, self._action = nth, action
        self._running = False
        self.places = []
        self.where = None

    def _meet(self, frame):
        if self._running and frame is not None and frame.f_code.co_filename.startswith(_OURS) and not _in_driver(frame):
            self.places.append(hash((frame.f_code, frame.f_lasti, frame.f_back.f_code, frame.f_back.f_lasti)))
            if len(self.places) == self._nth:
                self._running = False
                self.where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                self._action()


class AtSignal(Countdown):
    def run(self, call):
        wire = _Tripwire()

        def handler(number, frame):
            self._meet(frame)
            if self._running:
                wire[number]

        signal.signal(signal.SIGUSR2, handler)
        self._running = True
        try:
            wire[signal.SIGUSR2]
            return call()
        finally:
            self._running = False


class AtCollection(Countdown):
    def run(self, call):
        litter = []

        def collecting(phase, _):
            if phase == "stop":
                self._meet(sys._getframe().f_back)
                litter.extend((_Cycle(), _Cycle()))  # so that the next allocation is over the threshold again

        threshold = gc.get_threshold()
        gc.callbacks.append(collecting)
        gc.set_threshold(1, 1 << 30, 1 << 30)
        self._running = True
        try:
            return call()
        finally:
            self._running = False
            gc.set_threshold(*threshold)
            gc.callbacks.remove(collecting)
