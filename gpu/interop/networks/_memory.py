"""The two memories of a network that change: its intermediates, and the word that tells of a wrong index."""

from __future__ import annotations

from collections.abc import Callable

from ..._errors import KernelError
from ..._lifetime import Record, lock, new_lock
from ...networks._code import ALARM_BYTES
from ...vk.memory._storage import host_array
from ..memory._buffer import Buffer
from ..memory._pool import Pool
from ..memory._shared import track_of


class WrongIndexError(KernelError, IndexError):
    """Also the kind of error that eager PyTorch raises on the CPU."""


class Intermediates:
    """One buffer, which a run at a larger size replaces. The recordings that use the old one keep it alive."""

    def __init__(self, pool: Pool, owner: Record, nbytes: int) -> None:
        self._pool, self._label, self._growing = pool, f"intermediates of {owner.label}", new_lock()
        self._buffer = self._allocate(nbytes)
        owner.on_destroy(lambda: track_of(self._buffer).disown(), repeatable=True)

    def take(self, nbytes: int, hold: Callable[[Buffer], None]) -> Buffer:
        """A buffer of at least `nbytes`, which `hold` has been given while it was open."""
        with self._growing:
            if nbytes > self._buffer.nbytes:
                # With room to spare, a window that is dragged larger does not allocate at every step.
                old, self._buffer = self._buffer, self._allocate(nbytes + nbytes // 4)
                old.close()
            hold(self._buffer)
            return self._buffer

    def _allocate(self, nbytes: int) -> Buffer:
        buffer = self._pool.buffer(nbytes, "u1", "vulkan", False, self._label)
        track = track_of(buffer)
        track.kept = track.transient = True
        return buffer


class Alarm:
    """A word of host memory that a run sets if an index was out of range. The device flushes it after each wait."""

    def __init__(self, pool: Pool, owner: Record) -> None:
        self.buffer = pool.scratch(ALARM_BYTES, "u1", "host")
        owner.own(self.buffer)
        self._logs, self._name, self._detached = pool.tracker.core.logs, str(owner), False
        self._word = host_array(self.buffer).view("u4")
        self._word[0] = 0
        owner.on_destroy(self._detach, repeatable=True)
        self._logs.add(self)

    def flush(self) -> None:
        """Raise if the word has been set since the last time."""
        with lock:
            if was_set := self._word[0]:
                self._word[0] = 0
            if self._detached:
                self._logs.discard(self)
        if was_set:
            raise WrongIndexError(
                f"{self._name} was given an index that is out of range, so the results of that run are wrong. It used "
                "the nearest index in range. Run the model on the CPU to see which one it is"
            )

    def _detach(self) -> None:
        """Keep a copy of the word as its memory goes, since a network may be closed before the next wait."""
        with lock:
            self._word, self._detached = self._word.copy(), True
            if not self._word[0]:
                self._logs.discard(self)
