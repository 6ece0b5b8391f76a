"""Submitting to a Vulkan queue, between the barriers and semaphores that the tracks call for.

All of this runs under the ordering lock, with the tracks free or claimed by the caller.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..._lifetime import Record
from ...vk.driver._api import Raw
from ...vk.queues._barriers import Command, barrier
from ...vk.queues._lane import Lane, SemaphoreUse
from ...vk.queues._timeline import Point
from ...vk.steps._encoding import commands_for
from ...work._access import Access
from ...work._plan import Moves, Segment, Side, split, vulkan_moves, waits_for
from ...work._steps import Engine, Step
from ._queues import Queues, layout_changes
from ._track import Track

if TYPE_CHECKING:
    from ._tracker import Tracker


class Outcome(NamedTuple):
    """What a submission leaves behind."""

    moves: Moves
    access: int
    """The lane's `access` afterwards."""
    takes_uploads: bool = False


def with_barriers(queues: Queues, segment: Segment, commands: Sequence[Command]) -> list[Command]:
    """The commands of a segment's steps, with the planned barriers between them."""
    barriers = map(queues.barriers.between, segment.accesses, segment.accesses[1:])
    program = []
    for command, hazard in zip(commands, segment.barriers, strict=True):
        if hazard:
            program.append(next(barriers))
        program.append(command)
    return program


def bracket(queues: Queues, segment: Segment, moves: Moves, earlier: int) -> tuple[list[Command], list[Command], int]:
    """What goes before and after a segment that follows steps with the accesses `earlier`, and those that it leaves."""
    core, barriers, tracks = queues.core, queues.barriers, segment.resources
    first, last = segment.accesses[0], segment.accesses[-1]
    earlier |= first | Access.UNKNOWN * core.borrowed  # a renderer's own commands may have come between
    before = queues.transfers(moves.acquire, acquire=True) + layout_changes(tracks, to_general=True)
    if not before:
        opening = barriers.between(earlier, first)
    elif len(moves.acquire) < len(tracks):
        opening = barrier(core, barriers.masks(earlier, first), before)
    else:  # acquiring a resource orders it already, and a barrier on all memory is dear just after a switch from CUDA
        opening, last = barrier(core, None, before), last | earlier
    after = queues.transfers(moves.release, acquire=False) + layout_changes(tracks, to_general=False)
    to_host = any(track.mapped for track in segment.written())
    if to_host or core.without_handoffs:
        # No test can show a kernel's writes missing the host for want of a barrier, so nothing proves a narrow one.
        wide = core.without_handoffs or any(access & Access.KERNEL for access in segment.accesses)
        masks = barriers.masks(Access.UNKNOWN if wide else last, last)
        return [opening], [barrier(core, masks, after, to_host=to_host)], last
    return [opening], [barrier(core, None, after)] if after else [], last


def enqueue(
    tracker: Tracker,
    lane: Lane,
    commands: Sequence[Raw],
    tracks: Collection[Track],
    outcome: Outcome,
    name: str,
    keeper: Record | None = None,
) -> Point:
    """Submit command buffers as the next use of `tracks`, and keep `keeper` until they have ended."""
    timeline = lane.timeline
    point = timeline, timeline.submitted + 1
    waits = waits_for(tracks, timeline)
    if tracker.trace is not None:
        commands = tracker.trace.around(lane, commands, name, waits)
    try:
        lane.submit(commands, waits, outcome.moves.release != ())
        publish(tracker, lane, outcome, keeper, point)
    except BaseException:
        if timeline.submitted == point[1]:  # an interrupt came after the driver had the work
            publish(tracker, lane, outcome, keeper, point)
        raise
    return point


def enqueue_once(tracker: Tracker, steps: Sequence[Step], name: str, lane: Lane | None = None) -> Point:
    """Record and submit a few of the library's own steps, which touch nothing but buffers and images."""
    queues = tracker.queues
    (segment,) = split(steps)
    lane = lane or queues.lane(segment.engine)
    moves = vulkan_moves(segment.resources)
    opening, closing, access = bracket(queues, segment, moves, lane.access)
    program = with_barriers(queues, segment, commands_for(queues.core, steps))
    cmd = lane.pools.for_next_submit([*opening, *program, *closing])
    return enqueue(tracker, lane, [cmd], segment.resources, Outcome(moves, access), name)


def release(tracker: Tracker, tracks: Sequence[Track]) -> None:
    """Hand those of `tracks` that are on the Vulkan side over to the far side, in a submission of their own."""
    with tracker.lock:
        if held := tuple([track for track in tracks if track.side is Side.VULKAN]):
            queues = tracker.queues
            lane = queues.last_lane(held)
            cmd = lane.pools.for_next_submit([barrier(queues.core, None, queues.transfers(held, acquire=False))])
            moves = Moves((), held, [(track, Side.RELEASED) for track in held])
            enqueue(tracker, lane, [cmd], held, Outcome(moves, lane.access), "release to CUDA")


def join(
    tracker: Tracker, tracks: Sequence[Track], waits: Sequence[SemaphoreUse], signals: Sequence[SemaphoreUse]
) -> Point:
    """Put the user's semaphores between the earlier and the later uses of `tracks`."""
    lane = tracker.queues.lanes[Engine.COMPUTE]
    point, sides = (lane.timeline, lane.timeline.submitted + 1), [(track, track.side) for track in tracks]
    try:
        lane.submit_with(None, waits_for(tracks, lane.timeline), waits, signals)
        tracker.commit(sides, point)
    except BaseException:
        if lane.timeline.submitted == point[1]:
            tracker.commit(sides, point)
        raise
    return point


def publish(tracker: Tracker, lane: Lane, outcome: Outcome, keeper: Record | None, point: Point) -> None:
    """Note what a submission that ends at `point` leaves behind. May be repeated."""
    moves, lane.access, takes_uploads = outcome
    if keeper is not None:
        keeper.uses[point[0]] = point[1]
    tracker.commit(moves.after, point)
    if takes_uploads:
        tracker.uploads.clear()
