"""`on_vulkan`: lending buffers and images to a renderer for one submission of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from .._array import Operand
from .._errors import ArgumentError, UnsupportedError
from .._lifetime import Record, collect, holding
from ..vk._api import Raw, from_user, to_int
from ..vk._barriers import Barrier
from ._hub import written
from ._lending import tracks_of
from ._plan import Turn, split, vulkan_turn, waits_for
from ._routes import QUEUE_ROUTES, Program
from ._segments import bracket, program
from ._steps import Steps
from ._track import Claim, Track, transfers

if TYPE_CHECKING:
    from ._bridge import Bridge


class Handoff(Claim):
    """The block of `Bridge.on_vulkan`, for one thread and one vkQueueSubmit.

    Call `acquire` before the commands that use the resources and `release` after them, both outside render passes.
    Submit with `waits` and `signals`, then call `submitted`. Without that call the earlier state stands.
    """

    _holder = "on_vulkan"

    def __init__(self, bridge: Bridge, resources: Sequence[Operand], timeout: float | None) -> None:
        self._bridge, self._hub = bridge, bridge._hub
        self._resources, self._timeout = resources, timeout
        self._stage = "new"
        self._turns: dict[Track, Turn] = {}
        self._recordings: list[InlineRecording] = []

    def __enter__(self) -> Self:
        self._expect("entering", "new")
        tracks = tracks_of(self._bridge._record, self._resources, "on_vulkan")
        collect()

        def begin() -> None:
            self._point = self._hub.borrow_timeline()
            self._hold = holding(self._hub, *self._resources)
            for track in tracks:
                self._join(track)
            self._bridge._open_blocks[self] = "an open hand-off"

        with holding(self._bridge, *self._resources):
            self._hub.when_free(tracks, begin, self._timeout)
        self._stage = "entered"
        return self

    def __exit__(self, *_: object) -> None:
        hub = self._hub
        with hub.lock:
            self._stage = "left"
            self._unclaim()
            hub.return_timeline(self._point[0])
            del self._bridge._open_blocks[self]
        while self._recordings:
            self._recordings.pop().close()
        self._hold.__exit__()
        if hub.closed:
            hub.trim()

    @property
    def waits(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must wait for, at stage ALL_COMMANDS."""
        self._expect("waits", "entered", "acquired", "released")
        return [(to_int(timeline._raw), value) for timeline, value in waits_for(list(self._turns), None).items()]

    @property
    def signals(self) -> list[tuple[int, int]]:
        """The (timeline VkSemaphore, value) pairs that the submission must signal."""
        self._expect("signals", "entered", "acquired", "released")
        timeline, value = self._point
        return [(to_int(each._raw), value) for each in (timeline, timeline.twin) if each]

    def acquire(self, command_buffer: object) -> None:
        """Record the barrier that brings the resources to the renderer's queue."""
        self._expect("acquire()", "entered")
        self._barrier(command_buffer, [track for track, turn in self._turns.items() if turn.acquire], acquire=True)
        self._stage = "acquired"

    def record(self, command_buffer: object, *, label: str | None = None) -> InlineRecording:
        """Record steps into the renderer's command buffer, in a `with` block, outside any render pass.

        They disturb its bound pipeline, descriptor sets, push constants and, for draws, vertex buffers and viewport.
        """
        self._expect("record()", "acquired")
        self._recordings.append(InlineRecording(self, from_user(command_buffer, "VkCommandBuffer"), label))
        return self._recordings[-1]

    def release(self, command_buffer: object) -> None:
        """Record the barrier that hands the resources back."""
        self._expect("release()", "acquired")
        self._barrier(command_buffer, [track for track, turn in self._turns.items() if turn.release], acquire=False)
        self._stage = "released"

    def submitted(self) -> None:
        """Say that vkQueueSubmit succeeded, so that later work waits for it."""
        self._expect("submitted()", "entered", "acquired", "released")
        timeline, value = self._point
        with self._hub.lock:
            complete, self._stage = self._stage == "released", "submitted"
            timeline.submitted = self._hub._record.uses[timeline] = value
            for track, turn in self._turns.items():
                track.last, track.side = self._point, turn.after
            for recording in self._recordings:
                recording._keeper.uses[timeline] = value
            written(list(self._turns))
            self._unclaim()
        if not complete:
            raise ArgumentError(
                "the submission lacked acquire() or release(), so its resources' contents are undefined"
            )

    def _join(self, track: Track) -> None:
        track.claim = self
        self._turns[track] = vulkan_turn(track.side, False)

    def _unclaim(self) -> None:
        for track in self._turns:
            if track.claim is self:
                track.claim = None

    def _barrier(self, command_buffer: object, moving: list[Track], *, acquire: bool) -> None:
        core, to_host = self._hub.core, not acquire and any(track.mapped for track in self._turns)
        barrier = Barrier(core, transfers(core, moving, acquire=acquire), memory=acquire, to_host=to_host)
        cmd = from_user(command_buffer, "VkCommandBuffer")
        if acquire or moving or to_host:
            barrier.run(cmd)

    def _expect(self, what: str, *stages: str) -> None:
        if self._stage not in stages:
            raise ArgumentError(
                f"{what} is out of order in a hand-off that is {self._stage}: inside its `with` block go acquire, "
                "record, release, vkQueueSubmit and submitted, once each"
            )


class InlineRecording(Steps):
    """Steps that go straight into a renderer's command buffer when the `with` block ends. Made by `Handoff.record`."""

    def __init__(self, handoff: Handoff, cmd: Raw, label: str | None) -> None:
        super().__init__(handoff._bridge, label)
        self._handoff, self._cmd = handoff, cmd
        # The renderer's commands refer to what this holds, even if the bridge is closed before their submission.
        self._keeper = Record("commands in a renderer's buffer", label, needs=[self._record])

    def close(self) -> None:
        """End the recording. What it used is kept until the hand-off's submission has ended."""
        super().close()
        if self._handoff._stage == "left":
            self._keeper.disown()

    def _check_route(self, program: Program, reason: str) -> None:
        if program.route not in QUEUE_ROUTES:
            raise UnsupportedError(
                f"kernel {program.kernel.name!r} is on the {program.route} route ({reason}), which cannot run inside a "
                "command buffer: submit it with bridge.record() before the hand-off"
            )

    def _finish(self) -> None:
        handoff = self._handoff
        handoff._expect("the end of record()", "acquired")
        if any(step.late for step in self._steps):
            raise ArgumentError("these steps are recorded anew each time, so pass values in place of gpu.param")
        for plan in split(self._steps):
            for track in plan.resources:
                self._check_lent(track)
            calls = bracket(self._core, program(self._core, plan, self._wrap), list(plan.resources), (), ())
            for call in (*calls, Barrier(self._core).run):
                call(self._cmd)
        self._core.raise_messages()

    def _check_lent(self, track: Track) -> None:
        if track in self._handoff._turns:
            return
        if track not in self._private or track.claim:
            raise ArgumentError(f"{track} is not part of this hand-off: name it in on_vulkan(...)")
        self._handoff._join(track)
