"""Submitting a segment again, when its resources are as they were the last time. That is most submits of a frame loop.

This is `Tracker.when_free`, `enqueue` and `Tracker.commit` in one pass, which halves their cost. It is a part of the
tracker. Whatever it is unsure of, it leaves to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..._lifetime import Record
from ...vk.driver._api import Raw, vk
from ...vk.queues._barriers import Command
from ...vk.queues._lane import Lane
from ...vk.queues._timeline import Point
from ...work._plan import waits_for
from ._enqueue import Outcome, publish

if TYPE_CHECKING:
    from ._tracker import Tracker


class Variant(NamedTuple):
    """A segment's command buffers for one state of its tracks. Those in `fresh` are recorded for each submit."""

    commands: list[Raw]
    fresh: list[tuple[int, Sequence[Command]]]
    outcome: Outcome


class Replay:
    """A variant, with the state that it is about to be submitted in. It is made under the ordering lock."""

    def __init__(self, tracker: Tracker, lane: Lane, keeper: Record, variant: Variant, first: int) -> None:
        """`first` has `Access` bits that the opening barrier covers, whether or not the lane's last steps had them."""
        commands, fresh, outcome = variant
        tracks = [track for track, _ in outcome.moves.after]
        waits = waits_for(tracks, lane.timeline)
        slots = {timeline: slot for slot, timeline in enumerate(waits)}
        self._tracker, self._lane, self._keeper, self._fresh, self._outcome = tracker, lane, keeper, fresh, outcome
        self._first, self._access, self._after = first, lane.access | first, outcome.moves.after
        self._tracks, self._takes_uploads = frozenset(tracks), outcome.takes_uploads
        self._before = [(track, track.side, track.last[0], slots.get(track.last[0])) for track in tracks]
        """Each track's side, the timeline of its last use, and where the wait for that goes."""
        self._batch = lane.new_batch(len(commands), len(waits), outcome.moves.release != ())
        self._batch.load([cmd or vk.NULL for cmd in commands], waits)

    def run(self) -> Point | None:
        """Submit it, unless something differs. The caller holds the ordering lock, and has filled in the params."""
        tracker, lane, batch = self._tracker, self._lane, self._batch
        if tracker.line or tracker.trace or lane.core.lost or not tracker.record.owned:
            return None
        if lane.access | self._first != self._access:
            return None
        uploaded = tracker.uploads.tracks
        if not (uploaded and uploaded <= self._tracks) if self._takes_uploads else uploaded:
            return None
        for track, side, source, slot in self._before:
            timeline, value = track.last
            if track.side is not side or timeline is not source or track.claim or track.escape or track.on_write:
                return None
            if slot is not None and value > batch.wait_values[slot]:
                batch.wait_values[slot] = value
        tracker.side.check()
        for slot, program in self._fresh:
            batch.commands[slot] = lane.pools.for_next_submit(program)
        timeline = lane.timeline
        point = timeline, (value := timeline.submitted + 1)
        try:
            lane.send(batch, value)
            self._keeper.uses[timeline], lane.access = value, self._outcome.access
            for track, side in self._after:
                track.last, track.side = point, side
            if uploaded:
                tracker.uploads.clear()
        except BaseException:
            if timeline.submitted == value:  # an interrupt came after the driver had the work
                publish(tracker, lane, self._outcome, self._keeper, point)
            raise
        return point
