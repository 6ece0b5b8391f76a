"""Writes from the host that wait to go along with the next submission, which costs far less than one of their own."""

from __future__ import annotations

from typing import Protocol, TypeAlias

from ..._lifetime import Watch
from ...vk.driver._api import Raw
from ...vk.queues._barriers import Barriers
from ...work._access import Access
from ...work._plan import Custody
from ._track import Claim, Track


class Staged(Protocol):
    """Host memory that holds the bytes of a write, from `track.offset` in the VkBuffer `raw`."""

    track: Track
    raw: Raw


Target: TypeAlias = tuple[Track, Raw, int, int]
"""Where a write goes: its track and VkBuffer, the offset in that, and the number of bytes."""
Upload: TypeAlias = tuple[Target, bytes | Staged]
"""Bytes that are not staged travel in the command buffer."""

_MAX_WAITING = 64
_WITH_VULKAN = (Custody.VULKAN, Custody.PRIVATE)


class Uploads:
    """Whatever else the bridge does next sends them first, so nobody can tell that they waited.

    This is a part of the tracker, and its methods need the ordering lock.
    """

    def __init__(self, barriers: Barriers) -> None:
        self.tracks: set[Track] = set()
        """Those that have a write waiting."""
        self._waiting: list[Upload] = []
        self._core = barriers.core
        self._update, self._copy = self._core.fn.vkCmdUpdateBuffer, self._core.fn.vkCmdCopyBuffer
        self._barrier = barriers.between(Access.TRANSFER, Access.TRANSFER)
        self._watch = Watch(self)
        self._claim = Claim("a write", (), self._watch, True)
        """Keeps the memory of the waiting writes. It ends when they are sent, or when the bridge is collected."""

    def accepts(self, track: Track) -> bool:
        """Whether a write may wait. It may not if a renderer could see that, or if it needs an ownership transfer."""
        has_room = len(self._waiting) < _MAX_WAITING
        return has_room and track.custody in _WITH_VULKAN and track.last is not None and not self._core.borrowed

    def add(self, upload: Upload) -> bool:
        """Take a write if it may wait, and say whether it may."""
        target, source = upload
        if not self.accepts(track := target[0]):
            return False
        try:
            # A close that comes after this line keeps the memory, and one that came before it is noticed below.
            self._claim.watch, track.upload = self._watch, self._claim
            if not track.owned:
                return False
            self.tracks.add(track)
        finally:
            if not self.tracks:
                self._claim.watch = None
        if not isinstance(source, bytes):
            source.track.upload = self._claim
        self._waiting.append(upload)
        return True

    def record(self, cmd: Raw, only: Track | None) -> None:
        """As a `Command`: make all the writes, or those to one track, with barriers between them."""
        barrier, info = self._barrier
        chosen = self._waiting if only is None else [each for each in self._waiting if each[0][0] is only]
        for index, ((_, raw, start, nbytes), source) in enumerate(chosen):
            if index:
                barrier(cmd, info)
            if isinstance(source, bytes):
                self._update(cmd, raw, start, nbytes, source)
            else:
                self._copy(cmd, source.raw, raw, 1, [(source.track.offset, start, nbytes)])

    def clear(self) -> None:
        """Forget them, once their submission is the last use of their tracks or will never be made."""
        for target, source in self._waiting:
            if not isinstance(source, bytes):
                source.track.last, source.track.upload = target[0].last, None
        self._waiting.clear()
        self._claim.watch = None
        for track in self.tracks:
            track.upload = None
        self.tracks.clear()
