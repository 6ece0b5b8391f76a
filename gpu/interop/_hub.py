"""Ordering across a bridge: it carries out the planner's waits and transfers, and publishes last uses.

One lock, the device's, covers choosing values, enqueuing and publishing. It is never held in a host wait.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from .._errors import ArgumentError, ContextLostError, DeviceLostError
from .._lifetime import Resource, holding, trim
from .._steps import Engine
from .._waiting import Deadline
from ..vk._barriers import Barrier
from ..vk._lane import Lane, SemaphoreUse
from ..vk._semaphore import own_timeline
from ..vk._timeline import Point, Timeline, wait_for
from ._cuda_side import CudaSide
from ._plan import Side, stream_turn, waits_for
from ._track import Escape, Track, transfers

if TYPE_CHECKING:
    from ..cuda import Context
    from ..vk import Device

T = TypeVar("T")

CAPTURE = "a hand-off cannot be captured in a CUDA graph, whose replays would repeat its semaphore values"

_VULKAN = Side.VULKAN
_AFTER_STREAM = tuple(map(stream_turn, Side))


class Hub(Resource):
    """A bridge's lanes and CUDA side. Methods need the lock held unless they say that they block."""

    def __init__(self, device: Device, context: Context | None) -> None:
        self.device = device
        self.core = core = device._core
        self.lock = core.lock
        self.cuda: CudaSide | None = None
        self._spare: list[Timeline] = []
        self._check_context = context._check_alive if context else None
        with core.child("bridge queues") as record, core.lock:
            made = {}
            for queue in dict.fromkeys(device._queues.values()):
                made[queue] = Lane(queue, f"{queue._engine.name.lower()} queue", shared=context is not None)
                record.own(made[queue])
            self.lanes = {engine: made[queue] for engine, queue in device._queues.items()}
            self._of_queues = [lane.timeline for lane in made.values()]
            if context is not None:
                self.cuda = cuda = CudaSide(device, context, self._of_queues)
                record.own(cuda)
                for lane in made.values():
                    cuda.share(lane.timeline)
                    lane.timeline.watch, lane.timeline.upstream = cuda.watcher(), self._of_queues
        self._record = record

    def check(self) -> None:
        """Raise if either side is lost."""
        if self.core.lost:
            self.core.check_not_lost()
        if self._check_context:
            self._check_context()

    def trim(self) -> None:
        """Free this bridge's handles that wait for a trim. Blocks if there are any."""
        trim(self.cuda.context._record if self.cuda else self._record)

    @contextmanager
    def leaving_nothing(self) -> Iterator[None]:
        """Around a creation whose CUDA parts would, after a failure, wait for a trim. Needs no lock."""
        try:
            yield
        except Exception:
            self.trim()
            raise

    def lane(self, engine: Engine) -> Lane:
        """The lane for a kind of Vulkan work."""
        if engine not in self.lanes:
            self.device._queue_for(engine)  # raises
        return self.lanes[engine]

    def when_free(
        self, tracks: Sequence[Track], action: Callable[[], T], timeout: float | None = None, *, idle: bool = False
    ) -> T:
        """Call `action` under the lock, once no outside code has `tracks` and, if asked, no GPU work. May block."""
        deadline = Deadline(timeout)
        while True:
            with self.lock:
                self._check_open()
                self.check()
                if not any(track.claim or (idle and track.pending()) for track in tracks):
                    return action()
            self.resolve(tracks, tracks if idle else (), deadline)

    def resolve(self, tracks: Sequence[Track], idle: Sequence[Track], deadline: Deadline) -> None:
        """Block until the escapes of `tracks` have ended and `idle` have no GPU work. Raises for one that is lent."""
        with self.lock:
            claims = {track: claim for track in tracks if (claim := track.claim)}
            for track, claim in claims.items():
                if not track.escaped:
                    raise ArgumentError(f"{track} is lent to {claim._holder}: leave that block first")
        if claims and self.cuda:
            with holding(self):
                self.cuda.context._native.synchronize(deadline.left)
        with self.lock:
            for track, claim in claims.items():
                if track.claim is claim:
                    track.claim = None
                    track.side = _AFTER_STREAM[track.side] if track.side is not _VULKAN else _VULKAN
        wait_for([last for track in idle if (last := track.last)], deadline.left)

    def enter_stream(self, tracks: Sequence[Track], stream: int) -> int:
        """Make `stream` wait for the last uses of `tracks`, and return its id. The context is current."""
        cuda = self.cuda
        assert cuda is not None
        if cuda.context._is_capturing(stream):
            raise ArgumentError(CAPTURE)
        identity = cuda.stream_id(stream)
        timeline = cuda.timelines[identity]
        for track in tracks:
            if track.side is _VULKAN:
                self.release([track for track in tracks if track.side is _VULKAN])
                break
        for other, value in waits_for(tracks, timeline).items():
            cuda.semaphores[other]._wait(stream, value)
        return identity

    def leave_stream(self, tracks: Sequence[Track], stream: int, identity: int) -> Point:
        """Signal after the work now in `stream`, and make that the last use of `tracks`. The context is current."""
        cuda = self.cuda
        assert cuda is not None
        try:
            timeline = cuda.timelines[identity]
            timeline.taken = value = timeline.taken + 1
            cuda.semaphores[timeline]._signal(stream, value)
        except BaseException:
            self.escape(tracks)  # the work is in the stream all the same, and only synchronizing can tell when it ends
            raise
        timeline.submitted = value
        point = timeline, value
        for track in tracks:
            track.last = point
            track.side = _AFTER_STREAM[track.side]
        return point

    def run_on_stream(
        self,
        tracks: Sequence[Track],
        writes: Sequence[Track],
        stream: int,
        calls: Iterable[Callable[[int], None]],
        points: list[Point],
    ) -> None:
        """Enqueue `calls` as the next use of `tracks`, and add the point after them, even if one of them fails."""
        assert self.cuda is not None
        context = self.cuda.context
        pushed = context._enter()
        try:
            identity = self.enter_stream(tracks, stream)
            try:
                for call in calls:
                    call(stream)
            finally:
                written(writes)
                points.append(self.leave_stream(tracks, stream, identity))
        finally:
            context._leave(pushed)

    def escape(self, tracks: Sequence[Track]) -> None:
        """Note that CUDA work which we cannot follow may be using `tracks`."""
        assert self.cuda is not None
        claim = Escape()
        for track in tracks:
            track.claim, track.side, track.stalls = claim, _AFTER_STREAM[track.side], self.cuda.context._record

    def release(self, tracks: Sequence[Track]) -> None:
        """Hand resources on the Vulkan side over to VK_QUEUE_FAMILY_EXTERNAL, in a submission of its own."""
        last = {track.last[0] for track in tracks if track.last}
        lane = next((lane for lane in self.lanes.values() if lane.timeline in last), self.lanes[Engine.COMPUTE])
        cmd = lane.begin(once=True)
        try:
            Barrier(self.core, transfers(self.core, tracks, acquire=False)).run(cmd)
            lane.end(cmd)
            point = lane.submit([cmd], waits_for(tracks, lane.timeline), True)
        finally:
            lane.spare.append((lane.timeline.submitted, cmd))
        for track in tracks:
            track.last, track.side = point, Side.RELEASED

    def join(
        self, tracks: Sequence[Track], *, waits: Sequence[SemaphoreUse] = (), signals: Sequence[SemaphoreUse] = ()
    ) -> Point:
        """Put the user's semaphores between the earlier and the later uses of `tracks`."""
        lane = self.lanes[Engine.COMPUTE]
        point = lane.submit_with(None, waits_for(tracks, lane.timeline), waits, signals)
        for track in tracks:
            track.last = point
        return point

    def borrow_timeline(self) -> Point:
        """A timeline with nothing pending, and a value never given out before, for one submission by a renderer."""
        idle = (timeline for timeline in self._spare if timeline._has_reached(timeline.submitted))
        if timeline := next(idle, None):
            self._spare.remove(timeline)
        else:
            timeline = own_timeline(self.device, self._record, "hand-off", twin=self.cuda is not None)
            timeline.upstream = self._of_queues if self.cuda else ()
            self._of_queues.append(timeline)
        timeline.taken += 1
        return timeline, timeline.taken

    def return_timeline(self, timeline: Timeline) -> None:
        """Take back what `borrow_timeline` gave, whether or not it was submitted."""
        self._spare.append(timeline)

    def everything(self) -> list[Point]:
        """The points after which all work submitted so far has ended."""
        timelines = [*self._of_queues, *(self.cuda.timelines.values() if self.cuda else ())]
        return [(timeline, timeline.submitted) for timeline in timelines]

    def drain(self, timeout: float | None) -> None:
        """Block until all work has ended or can no longer run, as closing needs."""
        deadline = Deadline(timeout)
        while True:
            with self.lock:
                if self.cuda:
                    self.cuda.abandon_if_lost()
                points = self.everything()
            with suppress(ContextLostError):  # the next round lets the queues go on without that context
                with suppress(DeviceLostError):
                    wait_for(points, deadline.left)
                return

    def retire(self) -> None:
        """Close, keeping every semaphore until all work that could wait for it has ended."""
        with self.lock:
            self._record.uses.update(self.everything())
            self._record.disown()


def written(tracks: Sequence[Track]) -> None:
    """Tell those who watch `tracks` that this library has written them."""
    for track in tracks:
        if track.on_write is not None:
            track.on_write()
