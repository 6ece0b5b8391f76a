"""`on_vulkan`: lending buffers and images to a renderer for one submission of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from ..._array import Operand
from ..._errors import ArgumentError
from ..._lifetime import Block, collect, hold, let_go, to_the_end, watched
from ...vk.driver._api import Raw, from_user, to_int
from ...vk.queues._barriers import all_memory, barrier
from ...work._plan import vulkan_moves, waits_for
from ._track import Claim, Track, tracks_of, written
from ._tracker import Tracker

if TYPE_CHECKING:
    from ..recording._inline import InlineRecording


class Handoff(Block):
    """The block of `Bridge.on_vulkan`, for one thread and one vkQueueSubmit.

    Call `acquire` before the commands that use the resources and `release` after them, both outside render passes.
    Submit with `waits` and `signals`, then call `submitted`. Without that call the earlier state stands.

    A call that is out of that order raises `ArgumentError`.
    """

    def __init__(
        self,
        tracker: Tracker,
        resources: Sequence[Operand],
        timeout: float | None,
        start_recording: Callable[[Handoff, Raw, str | None], InlineRecording],
    ) -> None:
        self._tracker, self._resources, self._timeout = tracker, resources, timeout
        self._start_recording = start_recording
        self._stage = "new"
        self._claims: list[Claim] = []
        self._tracks: list[Track] = []
        self._recordings: list[InlineRecording] = []

    def __enter__(self) -> Self:
        tracker, watch = self._tracker, self._start_watch()
        self._expect("entering", "new")
        tracks = tracks_of(tracker.record, self._resources, "on_vulkan")
        tracker.open_recordings.warn_of("on_vulkan", tracks, "submit the recording first")
        collect()
        self._watch = watch
        try:
            hold(watch, [tracker, *self._resources])
            self._claim([], self._timeout)  # lasts for the whole block, and shows that it is open
            self._claim(tracks, self._timeout)
            self._point = tracker.queues.borrow_timeline()
        except BaseException:
            self._leave()
            raise
        self._stage = "entered"
        return self

    @watched
    def __exit__(self, *_: object) -> None:
        self._stage = "left"
        self._tracker.queues.return_timeline(self._point[0])
        while self._recordings:
            self._recordings.pop().close()
        self._leave()

    @property
    def waits(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must wait for, at stage ALL_COMMANDS."""
        self._expect("waits", "entered", "acquired", "released")
        return [(to_int(timeline._raw), value) for timeline, value in waits_for(self._tracks, None).items()]

    @property
    def signals(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must signal."""
        self._expect("signals", "entered", "acquired", "released")
        timeline, value = self._point
        return [(to_int(each._raw), value) for each in (timeline, timeline.twin) if each]

    def acquire(self, command_buffer: object) -> None:
        """Record the barrier that brings the resources to the renderer's queue."""
        self._expect("acquire()", "entered")
        cmd, tracker = from_user(command_buffer, "VkCommandBuffer"), self._tracker
        if tracker.trace is not None:
            hold(self._watch, [tracker.trace.acquiring(self, cmd)])
        moves = tracker.queues.transfers(vulkan_moves(self._tracks).acquire, acquire=True)
        function, argument = barrier(tracker.core, all_memory(), moves)
        function(cmd, argument)
        self._stage = "acquired"

    def record(self, command_buffer: object, *, label: str | None = None) -> InlineRecording:
        """Record steps into the renderer's command buffer, in a `with` block, outside any render pass.

        They disturb its bound pipeline, descriptor sets, push constants and, for draws, vertex buffers and viewport.
        """
        self._expect("record()", "acquired")
        recording = self._start_recording(self, from_user(command_buffer, "VkCommandBuffer"), label)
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
        tracker, (timeline, value) = self._tracker, self._point
        complete, self._stage = self._stage == "released", "submitted"
        waits, sides = waits_for(self._tracks, None), vulkan_moves(self._tracks).after

        def publish() -> None:
            timeline.submitted = value
            for recording in self._recordings:
                recording._record.uses[timeline] = value
            tracker.commit(sides, self._point)

        to_the_end(publish)
        for claim in self._claims[1:]:
            tracker.end(claim)
        if tracker.trace is not None:
            tracker.trace.submitted(self, waits, self._point)
        written(self._tracks)
        if not complete:
            raise ArgumentError(
                "the submission lacked acquire() or release(), so its resources' contents are undefined"
            )

    def __repr__(self) -> str:
        return f"<Handoff of {list(self._resources)}, {self._stage}>"

    def _claim(self, tracks: list[Track], timeout: float | None = None) -> None:
        self._claims.append(claim := Claim("on_vulkan", tracks, self._watch, False))
        self._tracker.begin(claim, timeout)
        self._tracks += tracks

    def _take_along(self, track: Track, private: bool) -> None:
        """Check that an inline step's resource is lent. One of the library's own, which no user can name, is added."""
        if track not in self._tracks:
            if not private:
                raise ArgumentError(f"{track} is not part of this hand-off: name it in on_vulkan(...)")
            self._claim([track])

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
