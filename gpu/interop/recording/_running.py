"""A recording's steps, planned and ready to be submitted again and again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ..._lifetime import Record
from ..._waiting import Deadline
from ...vk.queues._barriers import Command
from ...vk.queues._timeline import Point
from ...vk.steps._encoding import commands_for
from ...work._actions import Call, Inference
from ...work._plan import Segment, split
from ...work._steps import Engine, Step
from ..kernels._loaded import stream_command
from ..kernels._on_host import host_command
from ..order._lending import lend, take_back
from ..order._queue_work import QueueWork
from ..order._track import Claim, Track, written
from ..order._tracker import Tracker, claiming
from ._timing import Timers

_PATIENCE = 1.0, 30.0
"""Other threads wait this long, at least and at most, for a `work.call`. In between, its submit's timeout decides."""


class _Work(Protocol):
    """A segment of any kind."""

    late_steps: list[Step]

    def run(self, claim: Claim, blocks: Sequence[bytes], deadline: Deadline) -> Point | None:
        """Start it, given the filled argument blocks of `late_steps`. Returns where it ends, unless it has."""


class Runner:
    """Plans steps and submits them. `keeper` destroys what this makes. The steps at the indices `timed` get timers."""

    def __init__(self, tracker: Tracker, keeper: Record, steps: Sequence[Step], timed: Sequence[int] = ()) -> None:
        # A transfer-only queue cannot reset queries.
        self.segments = segments = split(steps, Engine.COMPUTE if timed else Engine.TRANSFER)
        self.timers = Timers(tracker, keeper, timed) if timed else None
        works: list[_Work] = []
        first = 0
        for segment in segments:
            commands = _commands(tracker, segment)
            if self.timers is not None:
                commands = self.timers.around(segment, first, commands)
            works.append((QueueWork if segment.in_queue else _FarWork)(tracker, keeper, segment, commands))
            first += len(segment.steps)
        self.submit: Callable[[Mapping[str, object], float | None], list[Point]]
        """Start the work, with nothing of another thread's between its segments. Returns where they end."""
        match works:
            case [QueueWork() as only]:
                self.submit = only.submit
            case _:
                self.submit = _InTurn(tracker, segments, works).submit


class _InTurn:
    """Several segments, or one for the far side. They run under a claim on all their resources."""

    def __init__(self, tracker: Tracker, segments: Sequence[Segment], works: Sequence[_Work]) -> None:
        self._tracker, self._segments, self._works = tracker, segments, works
        self._tracks: list[Track] = list({track: None for segment in segments for track in segment.resources})
        on_host = [segment for segment in segments if not segment.in_queue and tracker.side.on_host]
        self._for_host: list[Track] = [track for segment in on_host for track in segment.resources]

    def submit(self, values: Mapping[str, object], timeout: float | None) -> list[Point]:
        if self._tracker.open_recordings:
            self._tracker.open_recordings.check_submit(step for each in self._segments for step in each.steps)
        blocks = [[step.filled(values) for step in work.late_steps] for work in self._works]
        deadline, points = Deadline(timeout), []
        # Earlier work is awaited before claiming, since it may be waiting for a thread that needs the same memory.
        with claiming(self._tracker, "a submit", self._tracks, timeout, self._for_host) as claim:
            for work, filled in zip(self._works, blocks, strict=True):
                self._tracker.settle(self._tracks, deadline)
                if (point := work.run(claim, filled, deadline)) is not None:
                    points.append(point)
        return points


class _FarWork:
    """A segment for the far side: launches on a stream of the bridge's or on the host, or a function of the user's."""

    def __init__(self, tracker: Tracker, keeper: Record, segment: Segment, commands: Sequence[Command]) -> None:
        self._tracker, self._keeper, self._engine = tracker, keeper, segment.engine
        self._is_call = isinstance(segment.steps[0].action, Call)
        self._name = keeper.label or segment.steps[0].label or str(segment.steps[0].action)
        self._tracks: list[Track] = list(segment.resources)
        self._written: list[Track] = segment.written()
        self._program = [(*command, bool(step.late)) for step, command in zip(segment.steps, commands, strict=True)]
        self.late_steps = [step for step in segment.steps if step.late]

    def run(self, claim: Claim, blocks: Sequence[bytes], deadline: Deadline) -> Point | None:
        side = self._tracker.side
        self._tracker.check()
        if self._engine is not Engine.STREAM:
            return self._run(claim, side.stream(None), blocks, deadline)
        cuda = side.cuda()
        stream = cuda.take_stream()
        try:
            with cuda.native.bound():
                return self._run(claim, stream, blocks, deadline)
        finally:
            cuda.idle_streams.append(stream)

    def _run(self, claim: Claim, stream: int | None, blocks: Sequence[bytes], deadline: Deadline) -> Point | None:
        tracker, late = self._tracker, iter(blocks)
        written(self._written)
        lend(tracker, claim, self._tracks, stream, self._name, deadline.left)
        if self._is_call:
            claim.patience = Deadline(min(max(deadline.left, _PATIENCE[0]), _PATIENCE[1]))
        for function, data, is_late in self._program:
            function(stream, next(late) if is_late else data)
        claim.patience = None
        if not tracker.record.owned:  # a closed bridge can make no timeline, so the claim's end aborts the work
            return None
        point = take_back(tracker, claim)
        if point is not None:
            self._keeper.uses[point[0]] = point[1]
        return point


def _commands(tracker: Tracker, segment: Segment) -> list[Command]:
    if segment.in_queue:
        return commands_for(tracker.core, segment.steps)
    command = {Engine.STREAM: stream_command, Engine.HOST: host_command, Engine.PYTHON: _call_command}[segment.engine]
    return [command(step) for step in segment.steps]


def _call_command(step: Step) -> Command:
    action = step.action
    if isinstance(action, Inference):
        return lambda *_: action.function(), None
    assert isinstance(action, Call)
    return lambda *_: action.function(*action.resources), None
