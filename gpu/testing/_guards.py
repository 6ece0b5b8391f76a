"""Guard bands: known bytes on both sides of a buffer, which outlive it until they have been read."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dtypes import DType
from .._lifetime import Record, Resource, collect, new_lock
from .._waiting import Deadline
from ..interop.memory._buffer import Buffer, HeldBytes
from ..interop.memory._shared import copy_to_host
from ._failure import CheckError

BEFORE = 4 << 10
AFTER = 16 << 10
"""Room for a whole block of threads that lack their bounds check, writing 16 bytes each."""

_SWEEP_BYTES = 32 << 20
_VARIANTS = 109
_turns = itertools.count()


class Allocation(HeldBytes):
    """A checked buffer's bytes with both bands. It owns nothing, and stays usable after the user's buffer is closed."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer, buffer.offset - BEFORE, BEFORE + buffer.nbytes + AFTER)


class Guards(Resource):
    """The bands of one buffer. They keep its memory from being reused until they are closed."""

    def __init__(self, allocation: Allocation, dtype: DType) -> None:
        self._allocation = allocation
        self._dtype = dtype
        self._nbytes = allocation.nbytes - BEFORE - AFTER
        self._turn = next(_turns)
        self._record = Record("guard bands", allocation.label, needs=[allocation._record])

    @property
    def is_last_user(self) -> bool:
        """Whether nothing can write the buffer any more: no wrapper, recording, tensor or work in flight."""
        track = self._allocation._record
        return track.count == 1 and not track.pending()

    def arm(self) -> None:
        """Fill the bands. Does not wait for the GPU."""
        for _, band, pattern in self._bands():
            band.write(pattern)

    def inspect(self, deadline: Deadline) -> list[str]:
        """Describe each band that was written. Blocks until the buffer's work has ended."""
        reports = []
        for offset, band, pattern in self._bands():
            changed = np.flatnonzero(copy_to_host(band, deadline) != pattern)
            if changed.size:
                reports.append(self._describe(offset + int(changed[0]), offset + int(changed[-1])))
        return reports

    def _bands(self) -> list[tuple[int, Buffer, NDArray[Any]]]:
        pattern = _pattern(self._dtype, self._turn)
        return [
            (-BEFORE, self._allocation[:BEFORE], pattern[-BEFORE:]),
            (self._nbytes, self._allocation[BEFORE + self._nbytes :], pattern),
        ]

    def _describe(self, first: int, last: int) -> str:
        size = self._dtype.itemsize
        low, high = first // size, last // size
        where = f"element {low}" if low == high else f"elements {low} to {high}"
        return (
            f"{with_origin(self._allocation._record)} of {self._nbytes // size} × {self._dtype} was written "
            f"{'before its start' if first < 0 else 'past its end'}: {where}, from byte offset {low * size}"
        )


class Watchman:
    """The guards of one bridge's buffers, and what they have found."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._watched: dict[Guards, None] = {}
        self._reports: list[str] = []
        self._unswept = 0

    def watch(self, buffer: Buffer, margins: tuple[int, int]) -> None:
        """The pool's hook for a new buffer."""
        if any(margins):
            guards = Guards(Allocation(buffer), buffer.dtype)
            guards.arm()
            self._unswept += BEFORE + buffer.nbytes + AFTER
            self._watched[guards], guards._record.kept = None, True

    def sweep_if_due(self) -> None:
        """After enough has been allocated, inspect the closed buffers, so that their memory can be used again."""
        if self._unswept > _SWEEP_BYTES:
            self.inspect(Deadline(None), everything=False)

    def inspect(self, deadline: Deadline, *, everything: bool) -> None:
        """Read the bands of the buffers that nothing uses any more, and free those. With `everything`, read all."""
        with self._lock:
            collect()
            self._unswept = 0
            for guards in list(self._watched):
                finished = guards.is_last_user
                reports = guards.inspect(deadline) if finished or everything else []
                self._reports += reports
                if finished:
                    guards.close()
                    del self._watched[guards]
                elif reports:  # filling is work on the GPU, which would keep a finished buffer from being freed
                    guards.arm()

    def raise_reports(self) -> None:
        """Raise `CheckError` for what has been found since the last time."""
        __tracebackhide__ = True
        with self._lock:
            reports, self._reports = self._reports, []
        if reports:
            raise CheckError("\n".join(reports))

    def close(self) -> None:
        """Let go of every buffer."""
        for guards in list(self._watched):
            guards.close()
        self._watched.clear()


def with_origin(track: Record) -> str:
    """A buffer's label, and the line that made it."""
    return "{} (made at {}:{})".format(track, *track.origin)


def _pattern(dtype: DType, turn: int) -> NDArray[Any]:
    """Bytes that stray writes change.

    They differ between buffers, or `out[n] = in[n]` would go unseen. As floats they lie between -2 and -1, since a NaN
    or a huge number would survive `x[n] += 1`. They are negative as integers too, so `max(x[n], 0)` shows.
    """
    if dtype.kind == "c":
        dtype = np.dtype(f"f{dtype.itemsize // 2}")
    elif dtype.names and dtype.itemsize % 4 == 0:
        dtype = np.dtype("f4")
    is_float = "float" in dtype.name and dtype.itemsize > 1
    steps = (np.arange(AFTER // dtype.itemsize if is_float else AFTER) + 37 * turn) % _VARIANTS
    return (-1 - (steps + 1 / np.pi) / 128).astype(dtype).view("u1") if is_float else (0x81 + steps).astype("u1")
