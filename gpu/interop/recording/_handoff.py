"""`on_vulkan`: lending buffers and images to a renderer for one submission of its own."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Self

from ..._array import Operand
from ..._errors import ArgumentError
from ..._lifetime import Block, collect, hold, let_go, record_of, to_the_end, watched
from ...vk.driver._api import Raw, from_user, to_int
from ...vk.queues._barriers import all_memory, barrier
from ...work._plan import vulkan_moves, waits_for
from ...work._steps import Use
from ..memory._pool import Pool
from ..order._track import Claim, Track, tracks_of, written
from ._inline import InlineRecording


class Handoff(Block):
    """The block of `Bridge.on_vulkan`, for one thread and one vkQueueSubmit.

    Call `acquire` before the commands that use the resources and `release` after them, both outside render passes.
    Submit with `waits` and `signals`, then call `submitted`. Without that call the earlier state stands.

    A call that is out of that order raises `ArgumentError`.
    """

    def __init__(self, pool: Pool, resources: Sequence[Operand], timeout: float | None) -> None:
        self._pool, self._tracker, self._resources, self._timeout = pool, pool.tracker, resources, timeout
        self._read: set[str] = set()
        """Which of `waits` and `signals` the renderer has read."""
        self._stage = "new"
        self._claims: list[Claim] = []
        self._tracks: list[Track] = []
        self._recordings: list[InlineRecording] = []

    def __enter__(self) -> Self:
        tracker, watch = self._tracker, self._start_watch()
        self._expect("entering", "new")
        tracks = tracks_of(tracker.record, self._resources, "on_vulkan")
        tracker.open_recordings.check("on_vulkan", [Use(each, 0, True) for each in self._resources])
        collect()
        self._watch = watch
        try:
            hold(watch, [tracker, *self._resources])
            self._claim([])  # lasts for the whole block, and shows that it is open
            self._claim(tracks)
            self._point = tracker.queues.borrow_timeline()
        except BaseException:
            self._leave()
            raise
        self._stage = "entered"
        return self

    @watched
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        unconfirmed, self._stage = kind is None and self._stage == "released", "left"
        self._tracker.queues.return_timeline(self._point[0], unconfirmed)
        while self._recordings:
            self._recordings.pop().close()
        self._leave()

    @property
    def waits(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must wait for, at stage ALL_COMMANDS."""
        self._expect("waits", "entered", "acquired", "released")
        self._read.add("waits")
        return [(to_int(timeline.raw), value) for timeline, value in waits_for(self._tracks, None).items()]

    @property
    def signals(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must signal."""
        self._expect("signals", "entered", "acquired", "released")
        self._read.add("signals")
        timeline, value = self._point
        return [(to_int(each.raw), value) for each in (timeline, timeline.twin) if each]

    def acquire(self, command_buffer: object) -> None:
        """Record the barrier that brings the resources to the renderer's queue."""
        self._expect("acquire()", "entered")
        cmd, tracker = from_user(command_buffer, "VkCommandBuffer"), self._tracker
        if tracker.trace is not None:
            hold(self._watch, [tracker.trace.acquiring(self, cmd)])
        self._acquire(cmd, self._tracks)
        self._stage = "acquired"

    def record(self, command_buffer: object, *, label: str | None = None) -> InlineRecording:
        """Record steps into the renderer's command buffer, in a `with` block, outside any render pass.

        They disturb its bound pipeline, descriptor sets, push constants and, for draws, vertex buffers and viewport.
        """
        self._expect("record()", "acquired")
        cmd = from_user(command_buffer, "VkCommandBuffer")
        recording = InlineRecording(self._pool, partial(self._take_along, cmd), cmd, label)
        self._recordings.append(recording)
        # The renderer's commands refer to what this holds, even if it is closed before their submission.
        hold(self._watch, [recording])
        return recording

    def release(self, command_buffer: object) -> None:
        """Record the barrier that hands the resources back."""
        self._expect("release()", "acquired")
        cmd, tracker = from_user(command_buffer, "VkCommandBuffer"), self._tracker
        moves = tracker.queues.transfers(vulkan_moves(self._tracks).release, acquire=False)
        to_host = any(track.mapped for track in self._tracks)
        if moves or to_host:
            function, argument = barrier(tracker.core, all_memory() if to_host else None, moves, to_host=to_host)
            function(cmd, argument)
        if tracker.trace is not None:
            tracker.trace.released(self, cmd)
        self._stage = "released"

    def submitted(self) -> None:
        """Say that vkQueueSubmit succeeded, so that later work waits for it."""
        self._expect("submitted()", "entered", "acquired", "released")
        if "signals" not in self._read:  # later work would wait for ever
            raise ArgumentError("the submission cannot have had this hand-off's `signals`: give it those and `waits`")
        tracker, (timeline, value) = self._tracker, self._point
        complete, self._stage = self._stage == "released", "submitted"
        waits, custodies = waits_for(self._tracks, None), vulkan_moves(self._tracks).after

        def publish() -> None:
            timeline.submitted = value
            for recording in self._recordings:
                record_of(recording).uses[timeline] = value
            tracker.commit(custodies, self._point)

        to_the_end(publish)
        for claim in self._claims[1:]:
            tracker.end(claim)
        if tracker.trace is not None:
            tracker.trace.submitted(self, waits, self._point)
        written(self._tracks)
        if not complete or "waits" not in self._read:
            lacked = "`waits`" if complete else "acquire() or release()"
            raise ArgumentError(f"the submission lacked {lacked}, so its resources' contents are undefined")

    def __repr__(self) -> str:
        return f"<Handoff of {list(self._resources)}, {self._stage}>"

    def _claim(self, tracks: list[Track]) -> None:
        self._claims.append(claim := Claim("on_vulkan", tracks, self._watch, False))
        # If the renderer has its list of waits already, the host has to wait for the earlier uses of these.
        self._tracker.begin(claim, self._timeout, tracks if "waits" in self._read else ())
        self._tracks += tracks

    def _acquire(self, cmd: Raw, tracks: Sequence[Track]) -> None:
        moves = self._tracker.queues.transfers(vulkan_moves(tracks).acquire, acquire=True)
        function, argument = barrier(self._tracker.core, all_memory(), moves)
        function(cmd, argument)

    def _take_along(self, cmd: Raw, used: Iterable[Track], private: Container[object]) -> None:
        """Check that what inline steps use is lent. The library's own memory, which no user can name, is lent now."""
        self._expect("the end of record()", "acquired")
        missing = [track for track in used if track not in self._tracks]
        for track in missing:
            if track not in private:
                raise ArgumentError(f"{track} is not part of this hand-off: name it in on_vulkan(...)")
        if missing:
            self._claim(missing)
        if vulkan_moves(missing).acquire:
            self._acquire(cmd, missing)

    def _leave(self) -> None:
        for claim in self._claims:
            self._tracker.end(claim)
        let_go(self._watch)
        if not self._tracker.record.owned:
            self._tracker.trim()

    def _expect(self, what: str, *stages: str) -> None:
        if self._stage not in stages:
            raise ArgumentError(
                f"{what} is out of order in a hand-off that is {self._stage}: inside its `with` block go acquire, "
                "record, release, vkQueueSubmit and submitted, once each"
            )
