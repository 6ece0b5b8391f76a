"""Small writes that wait to go along with the next submission, which costs far less than one of their own."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from ..._lifetime import Watch
from ...vk._barriers import Command
from ...vk._transfer_commands import encode_update
from ...work._actions import Update
from ...work._plan import Side
from ...work._steps import Access, Step, Use
from ._enqueue import enqueue_once
from ._track import Claim, Track

if TYPE_CHECKING:
    from ..memory._buffer import Buffer
    from ._tracker import Tracker

MAX_BYTES = 4096
"""The largest write that travels in a command buffer."""

_MAX_WAITING = 64
_WITH_VULKAN = (Side.VULKAN, Side.PRIVATE)


class Uploads:
    """Whatever else the bridge does next sends them first, so nobody can tell that they waited.

    This is a part of the tracker, and its methods need the ordering lock.
    """

    def __init__(self) -> None:
        self.steps: list[tuple[Buffer, bytes]] = []
        self._claim: Claim | None = None

    def add(self, write: tuple[Tracker, Buffer, bytes]) -> bool:
        """Take a write, unless a renderer could see that it is late, or it needs an ownership transfer."""
        tracker, buffer, data = write
        track, full = buffer._record, len(self.steps) >= _MAX_WAITING
        if full or tracker.core.borrowed or track.last is None or track.side not in _WITH_VULKAN:
            return False
        buffer._check_open()
        if self._claim is None:
            self._claim = Claim("a write", (), Watch(self), True)
        track.upload = self._claim  # first, so that a close from now on leaves the memory
        buffer._check_open()
        self.steps.append((buffer, data))
        return True

    def fit(self, tracks: Collection[Track]) -> bool:
        """Whether a submission that uses `tracks` can take them all along, with no more to wait for."""
        return all(buffer._record in tracks for buffer, _ in self.steps)

    def commands(self, tracker: Tracker, earlier: int) -> list[Command]:
        """The commands that make the writes, after steps with the `Access` bits `earlier`."""
        commands: list[Command] = []
        for buffer, data in self.steps:
            commands.append(tracker.queues.barriers.between(earlier | Access.TRANSFER, Access.TRANSFER))
            commands.append((encode_update(tracker.core, Update(buffer)), data))
            earlier = 0
        return commands

    def flush(self, tracker: Tracker) -> None:
        """Submit them by themselves: each buffer's apart, since another's may be waiting for a semaphore."""
        if self._claim is not None:
            by_track: dict[Track, list[Step]] = {}
            for buffer, data in self.steps:
                by_track.setdefault(buffer._record, []).append(update(buffer, data))
            for track, steps in by_track.items():
                enqueue_once(tracker, steps, "write", tracker.queues.last_lane([track]))
            self.clear()

    def clear(self) -> None:
        """They have been submitted, or never will be."""
        self.steps = []
        if self._claim is not None:
            self._claim.watch = None
            self._claim = None


def update(buffer: Buffer, data: bytes) -> Step:
    """The step for a write of whole, aligned words."""
    return Step(Update(buffer), [Use(buffer, Access.TRANSFER, True)], data)
