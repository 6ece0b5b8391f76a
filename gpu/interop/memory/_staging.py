"""Staging memory that is used again and again, for writes so small that making a buffer would be most of their cost."""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._lifetime import Resource, finish
from ...vk.memory._storage import Storage
from ..order._track import Track
from ..order._tracker import Tracker
from ..order._uploads import Target

MAX_REUSED = 256 << 10
"""The largest such write."""


class Stage(Resource):
    """A piece of mapped memory, which holds one write at a time."""

    def __init__(self, track: Track, storage: Storage) -> None:
        self._record = self.track = track
        self.raw = storage.raw
        self.memory = memoryview((ctypes.c_char * track.nbytes).from_address(storage.mapped + track.offset))


class Stages:
    """The stages of one bridge. A thread takes one out while it fills it, so no lock is needed."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._by_size: defaultdict[int, deque[Stage]] = defaultdict(deque)
        """For each power of two, the stages of that size, least recently used first."""

    @property
    def nbytes(self) -> int:
        """The size of them all."""
        return sum(size * len(stages) for size, stages in list(self._by_size.items()))

    def write_later(
        self, target: Target, source: NDArray[Any], timeout: float | None, make: Callable[[int], Stage | None]
    ) -> bool:
        """Stage a write to go along with the next submission, and say whether that could be done.

        `make` is asked for a new stage of some size if none is idle.
        """
        tracker, size = self._tracker, 1 << (source.nbytes - 1).bit_length()
        stages = self._by_size[size]
        if (stage := _take_idle(stages) or make(size)) is None:
            return False
        track = stage.track
        track.calls += 1  # which keeps the memory mapped, should the bridge be closed during the copy
        try:
            if not track.owned:
                return False
            np.ndarray(source.shape, source.dtype, stage.memory)[...] = source
            return tracker.when_free(target[:1], tracker.uploads.add, (target, stage), timeout, (), False)
        finally:
            track.calls -= 1
            if track.owned:
                stages.append(stage)
            else:
                finish()

    def close(self) -> None:
        """Let the memory of each go, once its write has ended."""
        while self._by_size:
            for stage in list(self._by_size.popitem()[1]):
                stage.close()


def _take_idle(stages: deque[Stage]) -> Stage | None:
    try:
        stage = stages.popleft()
    except IndexError:
        return None
    if stage.track.upload is None and not stage.track.running():
        return stage
    stages.appendleft(stage)
    return None
