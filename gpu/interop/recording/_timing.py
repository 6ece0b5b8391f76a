"""Timers around steps: timestamps in a Vulkan queue, events on a stream, the clock on the host."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._lifetime import Record, lock
from ...vk.driver._api import Raw
from ...vk.queues._barriers import Command
from ...vk.queues._timestamps import Timestamps
from ...work._access import Access
from ...work._plan import Segment
from ..order._tracker import Tracker

_Run: TypeAlias = Callable[[Any, Any], object]
_Timed: TypeAlias = tuple[_Run, Callable[[], float]]


class Timers:
    """The timers of some steps, by their index in a recording. Each holds the time of the latest run."""

    def __init__(self, tracker: Tracker, keeper: Record, indices: Sequence[int]) -> None:
        self._tracker, self._keeper, self._indices = tracker, keeper, frozenset(indices)
        self._readers: dict[int, Callable[[], float]] = {}
        self._final: dict[int, float] | None = None

    def around(self, segment: Segment, first: int, commands: Sequence[Command]) -> list[Command]:
        """A segment's commands, with timers on those that are to have one. `first` is the index of its first step."""
        timed = list(commands)
        chosen = [index for index in range(len(timed)) if first + index in self._indices]
        stamps = None
        if chosen and segment.in_queue:
            family = self._tracker.queues.lane(segment.engine).queue.family
            stamps = Timestamps(self._tracker.core, self._keeper, family, 2 * len(chosen))
        for number, index in enumerate(chosen):
            run, data = timed[index]
            if stamps is not None:
                run, read = self._in_queue(run, stamps, 2 * number)
            else:
                run, read = self._on_host(run) if self._tracker.side.on_host else self._on_stream(run)
            timed[index], self._readers[first + index] = (run, data), read
        return timed

    def read(self) -> dict[int, float]:
        """Seconds by index. The work has ended, and the keeper is held unless `keep` has been called."""
        with lock:
            return self._final or {index: read() for index, read in self._readers.items()}

    def keep(self) -> dict[int, float]:
        """`read`, and remember the answer for when the keeper has gone."""
        self._final = self.read()
        return self._final

    def _in_queue(self, run: _Run, stamps: Timestamps, first: int) -> _Timed:
        barrier, everything = self._tracker.queues.barriers.between(Access.UNKNOWN, Access.UNKNOWN)

        def timed(cmd: Raw, block: bytes) -> None:
            stamps.reset(cmd, first, 2)
            barrier(cmd, everything)  # so that neighbouring steps neither overlap this one nor count towards it
            stamps.write(cmd, first)
            run(cmd, block)
            barrier(cmd, everything)
            stamps.write(cmd, first + 1)

        def read() -> float:
            start, end = stamps.read(first)
            return end - start

        return timed, read

    def _on_stream(self, run: _Run) -> _Timed:
        cuda = self._tracker.side.cuda()
        native, events = cuda.native, []
        for _ in range(2):
            with cuda.context.event(timing=True) as event:
                self._keeper.need(event)
                events.append(event.handle)
        start, end = events

        def timed(stream: int, block: bytes) -> None:
            with native.bound():
                native.record(start, stream)
            run(stream, block)
            with native.bound():
                native.record(end, stream)

        return timed, lambda: native.seconds_between(start, end)

    def _on_host(self, run: _Run) -> _Timed:
        seconds = 0.0

        def timed(target: None, block: bytes) -> None:
            nonlocal seconds
            start = time.perf_counter()
            run(target, block)
            seconds = time.perf_counter() - start

        return timed, lambda: seconds
