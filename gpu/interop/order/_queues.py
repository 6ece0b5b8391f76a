"""A bridge's own part of a device: its lanes, its barriers, and the timelines that all its work signals."""

from __future__ import annotations

from collections.abc import Iterable

from ..._errors import ArgumentError
from ..._lifetime import Resource, creation
from ...vk._device import Device, queue_for, queues_of
from ...vk.driver._api import QUEUE_FAMILY_EXTERNAL, QUEUE_FAMILY_IGNORED, Raw, vk
from ...vk.driver._core import core_of
from ...vk.memory._native_image import NativeImage
from ...vk.queues._barriers import Barriers, move_buffer, move_image
from ...vk.queues._lane import Lane
from ...vk.queues._semaphore import own_timeline
from ...vk.queues._timeline import Point, Timeline
from ...work._steps import Engine
from ._track import Track


class Timelines:
    """Every timeline of a bridge. Work on one may wait for another, so none is destroyed until all work has ended."""

    def __init__(self) -> None:
        self.of_queues: list[Timeline] = []
        self.of_streams: list[Timeline] = []

    def everything(self) -> list[Point]:
        """The points after which all work submitted so far has ended."""
        return [(timeline, timeline.submitted) for timeline in (*self.of_queues, *self.of_streams)]

    def has_reached(self, value: int) -> bool:
        """As a `Counter`: whether all work submitted so far has ended."""
        return all(timeline.has_reached(value) for timeline, value in self.everything())


class Queues(Resource):
    """Everything on a bridge holds this, so it is destroyed last. With `shared`, CUDA can wait for the queues."""

    @creation
    def __init__(self, device: Device, *, shared: bool, wide_barriers: bool | None) -> None:
        self.device = device
        self.core = core = core_of(device)
        self.barriers = Barriers(core, wide_barriers)
        self.timelines = Timelines()
        self._shared = shared
        self._spare: dict[Timeline, bool] = {}
        """Timelines that no hand-off has, and whether the last one was ready to submit but never said that it had."""
        with core.child("bridge queues") as record:
            record.uses[self.timelines] = 0
            made = {}
            for queue in dict.fromkeys(queues_of(device).values()):
                made[queue] = lane = Lane(queue, queue.name, shared=shared)
                record.own(lane)
                self._add(lane.timeline)
            self.lanes = {engine: made[queue] for engine, queue in queues_of(device).items()}
        self._record = record

    def lane(self, engine: Engine) -> Lane:
        """The lane for a kind of Vulkan work."""
        if engine not in self.lanes:
            queue_for(self.device, engine)  # raises
        return self.lanes[engine]

    def last_lane(self, tracks: Iterable[Track]) -> Lane:
        """A lane that one of `tracks` was last used on, which spares a wait; or else the compute lane."""
        last = {track.last[0] for track in tracks if track.last}
        return next((lane for lane in self.lanes.values() if lane.timeline in last), self.lanes[Engine.COMPUTE])

    @creation
    def borrow_timeline(self) -> Point:
        """A timeline with nothing pending, and a value never given out before, for one submission by a renderer."""
        with self.core.lock:
            for each, unconfirmed in list(self._spare.items()):
                if unconfirmed and each.poll() > each.submitted:
                    each.submitted = each.reached
                    raise ArgumentError(
                        "an earlier hand-off was submitted without a call to its submitted(), so later work did not "
                        "wait for it: call handoff.submitted() after each vkQueueSubmit that succeeds"
                    )
            timeline = next((each for each in self._spare if each.has_reached(each.submitted)), None)
            if timeline is None:
                self._add(timeline := own_timeline(self.device, self._record, "hand-off", twin=self._shared))
            else:
                del self._spare[timeline]
            timeline.taken += 1
            return timeline, timeline.taken

    def return_timeline(self, timeline: Timeline, unconfirmed: bool) -> None:
        """Take back what `borrow_timeline` gave, whether or not it was submitted."""
        with self.core.lock:
            self._spare[timeline] = unconfirmed

    def transfers(self, tracks: Iterable[Track], *, acquire: bool) -> list[Raw]:
        """The barriers that acquire whole resources from outside Vulkan, or release them."""
        ours = self.core.own_family
        families = (QUEUE_FAMILY_EXTERNAL, ours) if acquire else (ours, QUEUE_FAMILY_EXTERNAL)
        moves = []
        for track in tracks:
            if isinstance(track.memory, NativeImage):
                moves.append(move_image(track.memory, families, (vk.IMAGE_LAYOUT_GENERAL,) * 2))
            elif track.memory is not None and track.span:
                moves.append(move_buffer(track.memory, track.offset, track.span, families))
        return moves

    def _add(self, timeline: Timeline) -> None:
        timeline.upstream = self.timelines.of_queues if self._shared else ()
        self.timelines.of_queues.append(timeline)


def layout_changes(tracks: Iterable[Track], *, to_general: bool) -> list[Raw]:
    """The barriers that put a renderer's images into GENERAL for our steps, or back."""
    general, families = vk.IMAGE_LAYOUT_GENERAL, (QUEUE_FAMILY_IGNORED,) * 2
    return [
        move_image(track.memory, families, (track.layout, general) if to_general else (general, track.layout))
        for track in tracks
        if track.layout is not None and isinstance(track.memory, NativeImage)
    ]
