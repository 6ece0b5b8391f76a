"""Host waits that honour a timeout and answer Ctrl-C."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from numbers import Real

from ._errors import ArgumentError, show

_SLICE = 0.05


class Deadline:
    """One timeout shared by several waits."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, float | int | Real) and timeout >= 0):
            raise ArgumentError(f"timeout must be None or a number of seconds from 0 up, not {show(timeout)}")
        self._end = math.inf if timeout is None or timeout > sys.float_info.max else time.monotonic() + timeout

    @property
    def left(self) -> float:
        """Seconds to go; infinite without a timeout."""
        return max(self._end - time.monotonic(), 0.0)


def wait_in_slices(attempt: Callable[[float], bool], timeout: float | None) -> bool:
    """Call `attempt(seconds)` until it succeeds or time is up. Python runs signal handlers between the calls."""
    deadline = Deadline(timeout)
    while not attempt(min(deadline.left, _SLICE)):
        if not deadline.left:
            return False
    return True


def poll(done: Callable[[], bool], timeout: float | None, spin: float) -> bool:
    """Ask until `done` or out of time, for what has no interruptible wait.

    After `spin` seconds it sleeps between questions, for a 200th of the time so far and at most a millisecond.
    """
    deadline = Deadline(timeout)
    start = time.monotonic()
    while not done():
        if not deadline.left:
            return False
        waited = time.monotonic() - start
        if waited >= spin:
            time.sleep(min(waited / 200, 0.001))
    return True
