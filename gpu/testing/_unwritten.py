"""Reporting the elements of an `empty` buffer that are read, and were never written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..interop.memory._buffer import Buffer
from ..interop.memory._shared import track_of
from ._failure import CheckError
from ._guards import with_origin
from ._poison import Mask, Poison


@dataclass(frozen=True)
class Poisoned:
    """The `on_read` hook of a buffer that was filled with poison. `start` is the whole buffer's."""

    poison: Poison
    start: int

    def __call__(self, view: Buffer, data: NDArray[Any]) -> None:
        __tracebackhide__ = True
        if report := self.unwritten(view, data):
            raise CheckError(report)

    def unwritten(self, view: Buffer, data: NDArray[Any]) -> str | None:
        """Say which elements of `data`, a copy of `view`, were never written."""
        dtype = self.poison.dtype
        raw = np.ascontiguousarray(data, view.dtype).reshape(-1).view("u1")
        offset = view.offset - self.start
        first, stop = -(-offset // dtype.itemsize), (offset + raw.size) // dtype.itemsize
        if stop <= first:
            return None
        elements = raw[first * dtype.itemsize - offset : stop * dtype.itemsize - offset].view(dtype)
        missing = first + np.flatnonzero(self.poison.unwritten(elements, first, reinterpreted=dtype != view.dtype))
        if not missing.size:
            return None
        return (
            f"{with_origin(track_of(view))}: {missing.size} of the {elements.size} elements read were never written. "
            f"The first is element {missing[0]}, at byte offset {missing[0] * dtype.itemsize}, and the last is element "
            f"{missing[-1]}. If that is intended, read a slice, or make the buffer with zeros() or poison=False"
        )

    def found(self, view: Buffer, data: NDArray[Any]) -> Mask:
        """Which elements of `data`, a copy of `view`, equal their poison, by coincidence or not."""
        first, misaligned = divmod(view.offset - self.start, view.dtype.itemsize)
        if self.poison.dtype != view.dtype or misaligned:
            return np.zeros(view.shape, bool)
        return self.poison.found(data.reshape(-1), first).reshape(view.shape)


def poison_of(value: object) -> Poisoned | None:
    """The hook of a poisoned buffer, or None for anything else."""
    hook = track_of(value).on_read if isinstance(value, Buffer) else None
    return hook if isinstance(hook, Poisoned) else None
