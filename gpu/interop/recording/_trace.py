"""`Bridge.trace`: taking the time of host calls, submissions, streams and hand-offs while a block runs."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, Self

from ..._errors import ArgumentError, Error
from ..._files import replacing
from ..._lifetime import Block, Record, creation, hold, let_go, watched
from ..._waiting import Deadline
from ...vk.driver._api import Raw
from ...vk.queues._lane import Lane
from ...vk.queues._timeline import Point, Timeline, wait_for, wait_observers
from ...vk.queues._timestamps import Timestamps
from ...work._chrome_trace import HOST, Span, trace_events
from ...work._plan import waits_for
from ...work._steps import Engine
from ..order._cuda_side import CudaSide
from ..order._track import Claim
from ..order._tracker import Tracker

_QUERIES = 1024
_ANCHORS = 5
_CUDA = "CUDA"


class Trace(Block):
    """The block of `Bridge.trace`. The tracker calls the other methods while it runs."""

    def __init__(self, tracker: Tracker, path: str | os.PathLike[str], timeout: float | None) -> None:
        Deadline(timeout)
        self._tracker, self._path, self._timeout = tracker, path, timeout
        self._on_host: list[Span] = []
        self._on_gpu: list[tuple[Span, Callable[[], Sequence[float]]]] = []
        """Each span, and what reads its start and end once it has ended."""
        self._open: dict[object, Any] = {}
        self._queries: dict[Lane, tuple[Timestamps, int]] = {}
        self._first_event: int | None = None

    @creation
    def __enter__(self) -> Self:
        tracker, self._watch = self._tracker, self._start_watch()
        if tracker.trace is not None and tracker.trace._watch() is not None:
            raise ArgumentError(f"{tracker.record} is being traced already: leave that block first")
        _check_writable(self._path)  # so that a bad path is refused before the work, and not after it
        self._record = Record("trace", needs=[tracker.queues._record], group=tracker.record)
        self._record.uses[tracker.queues.timelines] = 0
        hold(self._watch, [self._record])
        self._record.disown()
        self._origin = perf_counter()
        wait_observers.append(self._waited)
        tracker.trace = self
        return self

    @watched
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        tracker, deadline = self._tracker, Deadline(self._timeout if kind is None else 0)
        tracker.send_uploads()
        tracker.trace = None
        wait_observers.remove(self._waited)
        count = len(self._on_gpu)
        try:
            with suppress(Error):  # what has not ended in time is left out
                wait_for(tracker.everything(), deadline.left)
                self._drop_anchors(deadline)
            spans, anchors = _ended(self._on_gpu[:count]), _ended(self._on_gpu[count:])
            self._write(trace_events([*self._on_host, *spans], anchors, self._origin))
        finally:
            let_go(self._watch)

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Around a call on the host."""
        start = perf_counter()
        try:
            yield
        finally:
            self._host(name, start)

    def around(self, lane: Lane, commands: Sequence[Raw], name: str, waits: Mapping[Any, int]) -> list[Raw]:
        """The command buffers of a lane's next submission, between two timestamps."""
        start, end, read = self._stamps(lane)
        first, last = (lane.pools.for_next_submit([(lambda cmd, write: write(cmd), each)]) for each in (start, end))
        row, point = str(lane.label), (lane.timeline, lane.timeline.submitted + 1)
        self._on_gpu.append((Span(row, name, row, perf_counter(), waits=waits, point=point), read))
        return [first, *commands, last]

    def lent(self, claim: Claim, name: str) -> None:
        """The far side has begun a use."""
        issued, side = perf_counter(), self._tracker.side
        event = self._mark(side.cuda(), claim.stream) if claim.stream is not None else None
        self._open[claim] = [name, issued, waits_for(claim.lent, None), event]

    def ending(self, claim: Claim) -> None:
        """That use is about to be ended."""
        if (entry := self._open.get(claim)) is not None:
            self._host(entry[0], entry[1])
            if (stream := claim.stream) is not None:
                side = self._tracker.side.cuda()
                with side.native.bound():
                    entry.append(None if side.native.is_capturing(stream) else self._mark(side, stream))

    def ended(self, claim: Claim, point: Point) -> None:
        """It ends at `point`."""
        if (entry := self._open.pop(claim, None)) is not None:
            name, issued, waits, *events = entry
            native, origin = self._tracker.side.cuda().native, self._first_event or 0
            span = Span(f"CUDA stream {claim.ticket[0]}", name, _CUDA, issued, waits=waits, point=point)
            self._on_gpu.append((span, lambda: [native.seconds_between(origin, event) for event in events]))

    def acquiring(self, handoff: object, cmd: Raw) -> Record:
        """A renderer's commands begin. Returns what must be held until they have ended."""
        lane = self._tracker.queues.lanes[Engine.COMPUTE]
        with self._tracker.lock:
            start, end, read = self._stamps(lane)
        start(cmd)
        self._open[handoff] = [Span("renderer", "on_vulkan", str(lane.label), perf_counter()), end, read]
        return self._record

    def released(self, handoff: object, cmd: Raw) -> None:
        """They end."""
        if (entry := self._open.get(handoff)) is not None:
            entry.pop(1)(cmd)

    def submitted(self, handoff: object, waits: Mapping[Any, int], point: Point) -> None:
        """They have been submitted."""
        if len(entry := self._open.pop(handoff, ())) == 2:
            span, read = entry
            span.waits, span.point = waits, point
            self._host(span.name, span.issued)
            self._on_gpu.append((span, read))

    def _host(self, name: str, start: float) -> None:
        self._on_host.append(Span(threading.current_thread().name, name, HOST, start, start, perf_counter()))

    def _waited(self, timeline: Timeline, start: float) -> None:
        if timeline.core is self._tracker.core:
            self._host(f"wait for the {timeline.record.label or 'semaphore'}", start)

    def _stamps(self, lane: Lane) -> tuple[Callable[[Raw], None], Callable[[Raw], None], Callable[[], Sequence[float]]]:
        """What records a span's start, what records its end, and what reads the two."""
        stamps, first = self._queries.get(lane) or (None, _QUERIES)
        on_host = lane.queue.engine is Engine.TRANSFER
        if stamps is None or first == _QUERIES:
            stamps, first = Timestamps(lane.core, self._record, lane.queue.family, _QUERIES), 0
            if on_host:
                stamps.reset_on_host(0, _QUERIES)
        self._queries[lane] = stamps, first + 2

        def start(cmd: Raw) -> None:
            if not on_host:
                stamps.reset(cmd, first, 2)
            stamps.write(cmd, first)

        return start, lambda cmd: stamps.write(cmd, first + 1), lambda: stamps.read(first)

    def _mark(self, side: CudaSide, stream: int) -> int:
        with side.native.bound():
            event = int(side.native.freed_by(self._record, "cuEventDestroy").by("cuEventCreate", 0))
            side.native.record(event, stream)
        self._first_event = self._first_event or event
        return event

    def _drop_anchors(self, deadline: Deadline) -> None:
        """Take the time on each clock that was used, now that the GPU is idle."""
        tracker = self._tracker
        for lane in list(self._queries) * _ANCHORS:
            with tracker.lock:
                tracker.check()
                point = lane.submit(self.around(lane, [], "anchor", {}), {})
            wait_for([point], deadline.left)
        if origin := self._first_event:
            side = tracker.side.cuda()
            stream = side.take_stream()
            for _ in range(_ANCHORS):
                span, event = Span(_CUDA, "anchor", _CUDA, perf_counter()), self._mark(side, stream)
                with side.native.bound():
                    side.native.wait_for_stream(stream, deadline.left, "the bridge's stream")
                span.start = span.end = side.native.seconds_between(origin, event)
                self._on_gpu.append((span, lambda start=span.start: (start, start)))  # type: ignore[misc]
            side.idle_streams.append(stream)

    def _write(self, events: Sequence[object]) -> None:
        with replacing(self._path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())


def _check_writable(path: str | os.PathLike[str]) -> None:
    """Begin to write the file and give up, which leaves it as it was."""
    with suppress(_Enough), replacing(path):
        raise _Enough


class _Enough(Exception):
    pass


def _ended(entries: Sequence[tuple[Span, Callable[[], Sequence[float]]]]) -> list[Span]:
    """The spans that have ended, with their times read."""
    spans = []
    for span, read in entries:
        with suppress(Error):
            if span.point is None or span.point[0].has_reached(span.point[1]):
                span.start, span.end = read()
                spans.append(span)
    return spans
