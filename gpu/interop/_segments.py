"""Planned segments, ready to enqueue again and again. Every method runs under the bridge's lock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

from .._lifetime import Record
from .._steps import Engine, Step
from ..vk._api import Raw
from ..vk._barriers import Barrier
from ..vk._core import Core
from ..vk._timeline import Point
from ._hub import Hub, written
from ._plan import Segment, Side, vulkan_turn, waits_for
from ._track import Track, layout_changes, transfers

Run: TypeAlias = Callable[[Any], None]
Wrap: TypeAlias = Callable[[Step], Run]
"""Gives the call that runs a step, with its label and timers."""

_MAX_ENCODINGS = 8
_side = attrgetter("side")


class Runner(Protocol):
    """A segment of any kind."""

    plan: Segment
    tracks: Sequence[Track]

    def enqueue(self, points: list[Point]) -> bool:
        """Start the segment and add the point where it ends. False, with nothing done, if the host must wait first."""


def program(core: Core, plan: Segment, wrap: Wrap) -> list[Run]:
    """The calls that record a Vulkan segment's steps, with the barriers between them."""
    barrier = Barrier(core).run
    calls: list[Run] = []
    for step, hazard in zip(plan.steps, plan.barriers, strict=True):
        run = step.run if step.label is None else wrap(step)
        calls += (barrier, run) if hazard else (run,)
    return calls


def bracket(
    core: Core, calls: list[Run], tracks: Sequence[Track], acquire: Sequence[Track], release: Sequence[Track]
) -> list[Run]:
    """Put the opening barrier before `calls`, and after them whatever CUDA, the host or a renderer needs."""
    before = transfers(core, acquire, acquire=True) + layout_changes(tracks, to_general=True)
    after = transfers(core, release, acquire=False) + layout_changes(tracks, to_general=False)
    to_host = any(track.mapped for track in tracks)
    closing = [Barrier(core, after, memory=False, to_host=to_host).run] if after or to_host else []
    # Acquiring a resource orders it already, and a barrier on all memory is dear just after a switch from CUDA.
    return [Barrier(core, before, memory=len(acquire) < len(tracks)).run, *calls, *closing]


class _Encoding(NamedTuple):
    """A Vulkan segment with one choice of ownership transfers.

    `changing` is the stretch that holds `gpu.param` values. It is recorded for each submit, into `commands[slot]`.
    """

    commands: list[Raw]
    changing: list[Run]
    slot: int
    releases: bool


class VulkanRunner:
    """Command buffers, recorded once for each combination of sides that its resources are found on."""

    def __init__(self, hub: Hub, record: Record, plan: Segment, wrap: Wrap) -> None:
        self.plan = plan
        self.tracks: Sequence[Track] = tuple(plan.resources)
        self.lane = lane = hub.lane(plan.engine)
        self._written = plan.written()
        self._core = hub.core
        self._calls = program(hub.core, plan, wrap)
        self._by_sides: dict[tuple[Side, ...], tuple[_Encoding, tuple[Side, ...]]] = {}
        self._encodings: dict[object, _Encoding] = {}
        self._recorded: list[Raw] = []
        recorded, spare = self._recorded, lane.spare
        record.on_destroy(lambda: spare.extend((0, cmd) for cmd in recorded))
        self._prepare(tuple(track.side for track in self.tracks))

    def enqueue(self, points: list[Point]) -> bool:
        lane, tracks = self.lane, self.tracks
        sides = (*map(_side, tracks),)
        (commands, changing, slot, releases), after = self._by_sides.get(sides) or self._prepare(sides)
        if changing:
            commands[slot] = self._record(changing, True)
        timeline = lane.timeline
        before = timeline.submitted
        point = None
        try:
            point = lane.submit(commands, waits_for(tracks, timeline), releases)
        except BaseException as error:
            point = lane.settle(before, error)
            raise
        finally:
            if changing:
                lane.spare.append((timeline.submitted, commands[slot]))
            if point is not None:
                points.append(point)
                index = 0
                for track in tracks:
                    track.last, track.side = point, after[index]
                    index += 1  # noqa: SIM113 (zip and enumerate are slow to start)
                written(self._written)
        return True

    def _moves(self) -> tuple[list[Track], list[Track]]:
        """What a submit would acquire and release now."""
        turns = {track: vulkan_turn(track.side, track in self.plan.stream_next) for track in self.tracks}
        return [t for t, turn in turns.items() if turn.acquire], [t for t, turn in turns.items() if turn.release]

    def _prepare(self, sides: tuple[Side, ...]) -> tuple[_Encoding, tuple[Side, ...]]:
        if len(self._by_sides) >= _MAX_ENCODINGS:
            self.lane.spare.extend((self.lane.timeline.submitted, cmd) for cmd in self._recorded)
            for table in (self._by_sides, self._encodings, self._recorded):
                table.clear()
        acquire, release = self._moves()
        key = (tuple(acquire), tuple(release))
        if key not in self._encodings:
            calls = bracket(self._core, self._calls, self.tracks, acquire, release)
            start, end = self._changing(len(calls))
            head, tail = ([self._keep(part)] if part else [] for part in (calls[:start], calls[end:]))
            commands = [*head, *[None] * (end > start), *tail]
            self._encodings[key] = _Encoding(commands, calls[start:end], len(head), bool(release))
        after = tuple(vulkan_turn(track.side, track in self.plan.stream_next).after for track in self.tracks)
        prepared = self._by_sides[sides] = self._encodings[key], after
        return prepared

    def _changing(self, count: int) -> tuple[int, int]:
        """Which of a bracketed program's `count` calls span its late values. Mere barriers at either end go along."""
        steps, barriers = self.plan.steps, self.plan.barriers
        late = [index for index, step in enumerate(steps) if step.late]
        if not late:
            return 0, 0
        first, last = (1 + index + sum(barriers[: index + 1]) for index in (late[0], late[-1]))
        return first if late[0] else 0, last + 1 if late[-1] < len(steps) - 1 else count

    def _keep(self, calls: list[Run]) -> Raw:
        self._recorded.append(self._record(calls, False))
        return self._recorded[-1]

    def _record(self, calls: list[Run], once: bool) -> Raw:
        lane = self.lane
        cmd = lane.begin(once=once)
        try:
            for call in calls:
                call(cmd)
            lane.end(cmd)
        except BaseException:
            lane.discard(cmd)
            raise
        return cmd


class StreamRunner:
    """Launches on the bridge's own stream, between a wait and a signal."""

    def __init__(self, hub: Hub, plan: Segment, wrap: Wrap) -> None:
        assert hub.cuda is not None
        self.plan = plan
        self.tracks: Sequence[Track] = tuple(plan.resources)
        self._written = plan.written()
        self._hub, self._stream = hub, hub.cuda.stream
        self._calls = [wrap(step) for step in plan.steps]

    def enqueue(self, points: list[Point]) -> bool:
        self._hub.run_on_stream(self.tracks, self._written, self._stream, self._calls, points)
        return True


class HostRunner:
    """Kernels on the cpu route. They have run by the time that `enqueue` returns, so they need no signal."""

    def __init__(self, plan: Segment, wrap: Wrap) -> None:
        self.plan = plan
        self.tracks: Sequence[Track] = tuple(plan.resources)
        self._written = plan.written()
        self._calls = [wrap(step) for step in plan.steps]

    def enqueue(self, points: list[Point]) -> bool:
        if any(track.pending() for track in self.tracks):
            return False
        written(self._written)
        for call in self._calls:
            call(None)
        return True


def runner(hub: Hub, record: Record, plan: Segment, wrap: Wrap) -> Runner:
    """The runner for a segment's engine."""
    if plan.engine is Engine.HOST:
        return HostRunner(plan, wrap)
    return StreamRunner(hub, plan, wrap) if plan.engine is Engine.STREAM else VulkanRunner(hub, record, plan, wrap)
