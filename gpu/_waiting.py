"""Host waits that honour a timeout and answer Ctrl-C."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from numbers import Real

from ._errors import ArgumentError

_SLICE = 0.05


class Deadline:
    """One timeout shared by several waits."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
            raise ArgumentError(f"timeout must be None or a number of seconds that is not negative, not {timeout!r}")
        self._end = math.inf if timeout is None else time.monotonic() + timeout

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
