"""Writes from the host that wait to go along with the next submission, which costs far less than one of their own."""

from __future__ import annotations

from typing import Any, TypeAlias

from ..._lifetime import Watch, check_open
from ...vk.driver._api import Raw
from ...vk.memory._storage import storage_of
from ...vk.queues._barriers import Barriers
from ...work._access import Access
from ...work._plan import Custody
from ._track import Claim, Track

Upload: TypeAlias = tuple[Any, Any]
"""A buffer, and what goes into it: bytes that travel in the command buffer, or a staging buffer."""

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
        buffer, source = upload
        if not self.accepts(track := buffer._record):
            return False
        try:
            # A close that comes after this line keeps the memory, and one that came before it is noticed below.
            self._claim.watch, track.upload = self._watch, self._claim
            if buffer._view_closed or not track.owned:
                check_open(buffer)
            self.tracks.add(track)
        finally:
            if not self.tracks:
                self._claim.watch = None
        if type(source) is not bytes:
            source._record.upload = self._claim
        self._waiting.append(upload)
        return True

    def record(self, cmd: Raw, only: Track | None) -> None:
        """As a `Command`: make all the writes, or those to one track, with barriers between them."""
        barrier, info = self._barrier
        chosen = self._waiting if only is None else [each for each in self._waiting if each[0]._record is only]
        for index, (buffer, source) in enumerate(chosen):
            if index:
                barrier(cmd, info)
            raw, start, nbytes = storage_of(buffer).raw, buffer._start, buffer.nbytes
            if type(source) is bytes:
                self._update(cmd, raw, start, nbytes, source)
            else:
                self._copy(cmd, storage_of(source).raw, raw, 1, [(source._start, start, nbytes)])

    def clear(self) -> None:
        """Forget them, once their submission is the last use of their tracks or will never be made."""
        for buffer, source in self._waiting:
            if type(source) is not bytes:
                source._record.last, source._record.upload = buffer._record.last, None
        self._waiting.clear()
        self._claim.watch = None
        for track in self.tracks:
            track.upload = None
        self.tracks.clear()
