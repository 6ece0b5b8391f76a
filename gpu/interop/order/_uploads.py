"""Small writes that wait to go along with the next submission, which costs far less than one of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._lifetime import Watch
from ...vk.driver._api import Raw
from ...vk.queues._barriers import Barriers
from ...work._access import Access
from ...work._actions import Update
from ...work._plan import Side
from ...work._steps import Step, Use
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

    def __init__(self, barriers: Barriers) -> None:
        self.tracks: set[Track] = set()
        """Those that have a write waiting."""
        self._writes: list[tuple[Buffer, bytes]] = []
        self._update = barriers.core.fn.vkCmdUpdateBuffer
        self._barrier = barriers.between(Access.TRANSFER, Access.TRANSFER)
        self._watch = Watch(self)
        self._claim = Claim("a write", (), self._watch, True)
        """Active while any wait and the bridge is there to send them, and so long it keeps their memory."""

    def add(self, write: tuple[Buffer, bytes]) -> bool:
        """Take a write, unless a renderer could see that it is late, or it needs an ownership transfer."""
        buffer = write[0]
        track, full = buffer._record, len(self._writes) >= _MAX_WAITING
        if full or buffer._storage.core.borrowed or track.last is None or track.side not in _WITH_VULKAN:
            return False
        self.tracks.add(track)
        self._claim.watch, track.upload = self._watch, self._claim  # first, so that a close leaves the memory
        if buffer._view_closed or not track.owned:
            buffer._check_open()
        self._writes.append(write)
        return True

    def record(self, cmd: Raw, _: object) -> None:
        """As a `Command`: make the writes, with barriers between them."""
        barrier, info = self._barrier
        for index, (buffer, data) in enumerate(self._writes):
            if index:
                barrier(cmd, info)
            self._update(cmd, buffer._storage.raw, buffer._start, len(data), data)

    def flush(self, tracker: Tracker) -> None:
        """Submit them by themselves: each buffer's apart, since another's may be waiting for a semaphore."""
        if self.tracks:
            by_track: dict[Track, list[Step]] = {}
            for buffer, data in self._writes:
                by_track.setdefault(buffer._record, []).append(update(buffer, data))
            for track, steps in by_track.items():
                enqueue_once(tracker, steps, "write", tracker.queues.last_lane([track]))
            self.clear()

    def clear(self) -> None:
        """They have been submitted, or never will be."""
        self._writes.clear()
        self._claim.watch = None
        for track in self.tracks:
            track.upload = None
        self.tracks.clear()


def update(buffer: Buffer, data: bytes) -> Step:
    """The step for a write of whole, aligned words."""
    return Step(Update(buffer), [Use(buffer, Access.TRANSFER, True)], data)
