"""Counting finished work: the state behind a timeline semaphore, and the result of a submission."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ... import _lifetime
from ..._errors import Error, WaitTimeoutError
from ..._lifetime import Record, check_usable, collect
from ..._waiting import Deadline, poll, wait_in_slices
from ..driver._api import DEVICE_LOST, Raw, new, vk
from ..driver._core import Core

_EVERYTHING = 1 << 64
_SPIN = 0.001

wait_observers: list[Callable[[Timeline, float], None]] = []
"""Told of each wait that blocked, and when it began."""
awaited: weakref.WeakKeyDictionary[Timeline, int] = weakref.WeakKeyDictionary()
"""For each of the user's timelines, the highest value that submitted work waits for."""


class Timeline:
    """A timeline semaphore's values. It outlives the semaphore, so that old points can still be asked about."""

    def __init__(self, core: Core, record: Record, raw: Raw, initial: int = 0) -> None:
        self.core = core
        self.record = record
        self.raw = raw
        self.submitted = initial
        """The highest value that some enqueued work will signal. Changed under the device's lock."""
        self.taken = initial
        """The highest value given out for a signal that may or may not get enqueued. None is given out twice."""
        self.watch: Callable[[], None] | None = None
        """Called during long waits; raises if the signaller has died."""
        self.twin: Timeline | None = None
        """An exportable semaphore that is signalled alongside, whenever CUDA might wait for the value.

        The validation layer loses track of a queue whose progress it only sees through an exported semaphore.
        """
        self.upstream: Sequence[Timeline] = ()
        """Timelines that this may wait for through a CUDA stream. Polling them tells validation their order."""
        self.polled = False
        """Whether CUDA may signal it. NVIDIA's vkWaitSemaphores can take milliseconds to notice that."""
        self.reached = initial
        """The highest value seen so far."""
        self._out = vk.ffi.new("uint64_t *")
        self._query = core.fn.vkGetSemaphoreCounterValue
        record.on_destroy(self._forget, repeatable=True)

    def poll(self) -> int:
        """The highest value known to be reached."""
        with _lifetime.lock:  # which keeps the semaphore from being destroyed meanwhile
            if self.reached != _EVERYTHING and not self.core.lost:
                result = self._query(self.core.raw, self.raw, self._out)
                if result == 0:
                    self._advance(self._out[0])
                self.core.lost |= result == DEVICE_LOST
            return self.reached

    def wait(self, value: int, timeout: float | None) -> None:
        """Block until `value` is reached. The caller holds no lock."""
        check_usable()
        if not self.has_reached(value):
            self.record.calls += 1  # which keeps the semaphore from being destroyed from now on
            try:
                if not self.has_reached(value):
                    self._wait_or_raise(value, timeout)
            finally:
                self.record.calls -= 1
        self.core.check_not_lost()

    def wait_briefly(self, value: int, seconds: float) -> bool:
        """One short wait. The caller keeps the semaphore alive."""
        if self.polled:
            return poll(lambda: self.has_reached(value), seconds, _SPIN)
        info = new("VkSemaphoreWaitInfo", semaphoreCount=1, pSemaphores=[self.raw], pValues=[value])
        if self.core.call("vkWaitSemaphores", info, int(seconds * 1e9), subject=self.record):
            return False
        with _lifetime.lock:
            self._advance(value)
        return True

    def drain(self, seconds: float) -> None:
        """The exit hook's wait for all that was submitted."""
        if self.core.lock.acquire(timeout=seconds):  # lets a daemon thread's submit finish first
            self.core.lock.release()
        if self.reached != _EVERYTHING:  # a close() that was interrupted may have destroyed the semaphore
            self.wait_briefly(self.submitted, seconds)

    def signal(self, value: int) -> None:
        """Signal from the host. The caller holds the device's lock."""
        self.core.call("vkSignalSemaphore", new("VkSemaphoreSignalInfo", semaphore=self.raw, value=value))
        self.submitted = max(self.submitted, value)

    def _advance(self, value: int) -> None:
        if value > self.reached:
            self.reached = value
            for other in self.upstream:
                if other is not self and other.submitted > other.reached:
                    other.poll()

    def _wait_or_raise(self, value: int, timeout: float | None) -> None:
        start = time.perf_counter()
        reached = wait_in_slices(lambda seconds: self._wait_watching(value, seconds), timeout)
        for observer in wait_observers:
            observer(self, start)
        if not reached:
            raise WaitTimeoutError(f"waited {timeout:.3g} s for {self.record} to reach {value}; it is at {self.poll()}")

    def _wait_watching(self, value: int, seconds: float) -> bool:
        check_usable()
        reached = self.wait_briefly(value, seconds)
        if not reached and self.watch:
            self.watch()
        return reached

    def has_reached(self, value: int) -> bool:
        return value <= self.reached or value <= self.poll() or self.core.lost

    def _forget(self) -> None:
        self.reached = _EVERYTHING


Point: TypeAlias = tuple[Timeline, int]


def awaited_in_vain(core: Core) -> Point | None:
    """A value that a device's work waits for, and that has been neither reached nor submitted through this library."""
    for timeline, value in awaited.copy().items():
        if timeline.core is core and value > timeline.submitted and not timeline.has_reached(value):
            return timeline, value
    return None


def wait_for(points: Iterable[Point], timeout: float | None) -> None:
    """Block until every point is reached, then release what that frees."""
    deadline = Deadline(timeout)
    for timeline, value in points:
        timeline.wait(value, deadline.left)
        if timeline.core.logs:
            timeline.core.print_logs()
        timeline.core.raise_messages()
    collect()


class Submission:
    """Work that the GPU has been given. Made by `submit`. Dropping it neither cancels the work nor waits for it."""

    __slots__ = ("_points",)

    def __init__(self, points: list[Point]) -> None:
        self._points = points

    @property
    def done(self) -> bool:
        """Whether the work has finished. Never blocks."""
        check_usable()
        for timeline, value in self._points:
            if not timeline.has_reached(value):
                return False
            timeline.core.check_not_lost()
        return True

    def wait(self, timeout: float | None = None) -> None:
        """Block until the work has finished, or raise `WaitTimeoutError` after `timeout` seconds."""
        wait_for(self._points, timeout)

    def __repr__(self) -> str:
        try:
            return f"<Submission {'done' if self.done else 'in flight'}>"
        except Error:
            return "<Submission lost>"
