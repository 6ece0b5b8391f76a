"""A bridge whose buffers catch stray writes and missing ones."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import is_on_gpu
from .._dtypes import ShapeLike
from .._errors import ArgumentError, DriverError, WaitTimeoutError
from .._host import as_host_array
from .._lifetime import CLOSE_TIMEOUT, collect
from .._waiting import Deadline
from ..interop._bridge import Bridge
from ..interop._buffer import Buffer
from ._failure import CheckError
from ._guards import AFTER, BEFORE, Allocation, Guards, name_of
from ._poison import Mask, Poison, poison_for

_SWEEP_BYTES = 32 << 20
"""After allocating this much, closed buffers are inspected so that their memory can be used again."""

_about_to_fill = ContextVar("about_to_fill", default=False)


class CheckedBuffer(Buffer):
    """A buffer between guard bands, or a poisoned one, or a view of either."""

    _poison: Poison | None = None
    _first_byte = 0
    """The `_start` of the whole buffer."""

    def read(self, *, out: Any = None, stream: object = None, timeout: float | None = None) -> Any:
        """As `Buffer.read`. A copy to the host raises `CheckError` if it has elements that were never written."""
        __tracebackhide__ = True
        result = super().read(out=out, stream=stream, timeout=timeout)
        on_host = self._poison is not None and not isinstance(result, Operand) and not is_on_gpu(result)
        if on_host and (report := self._unwritten(as_host_array(result))):
            raise CheckError(report)
        return result

    def _read_unchecked(self) -> NDArray[Any]:
        return super().read()

    def _unwritten(self, data: NDArray[Any]) -> str | None:
        """Say which elements of `data`, a copy of this view, were never written."""
        if self._poison is None:
            return None
        dtype = self._poison.dtype
        raw = np.ascontiguousarray(data, self.dtype).reshape(-1).view("u1")
        offset = self._start - self._first_byte
        first, stop = -(-offset // dtype.itemsize), (offset + raw.size) // dtype.itemsize
        if stop <= first:
            return None
        elements = raw[first * dtype.itemsize - offset : stop * dtype.itemsize - offset].view(dtype)
        missing = first + np.flatnonzero(self._poison.unwritten(elements, first, reinterpreted=dtype != self.dtype))
        if not missing.size:
            return None
        return (
            f"{name_of(self._record)}: {missing.size} of the {elements.size} elements read were never written. "
            f"The first is element {missing[0]}, at byte offset {missing[0] * dtype.itemsize}, and the last is element "
            f"{missing[-1]}. If that is intended, read a slice, or make the buffer with zeros() or poison=False"
        )

    def _holds_poison(self, data: NDArray[Any]) -> Mask:
        """Which elements of `data`, a copy of this view, equal their poison, by coincidence or not."""
        first, misaligned = divmod(self._start - self._first_byte, self.dtype.itemsize)
        if self._poison is None or self._poison.dtype != self.dtype or misaligned:
            return np.zeros(self.shape, bool)
        return self._poison.found(data.reshape(-1), first).reshape(self.shape)


class CheckedBridge(Bridge):
    """A `gpu.Bridge`, made with the same arguments, whose buffers are checked.

    With `guards`, each has a band on both sides, which `check` and `close` inspect. With `poison`, `empty` buffers hold
    a pattern that reading them back reports. Both are attributes too, and apply to the buffers made from then on.
    """

    def __init__(self, *arguments: Any, guards: bool = True, poison: bool = True, **options: Any) -> None:
        self.guards = guards
        self.poison = poison
        self._watch_lock = threading.Lock()
        self._watched: dict[Guards, None] = {}
        self._reports: list[str] = []
        self._unswept = 0
        super().__init__(*arguments, **options)

    def empty(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: str = "vulkan",
        exportable: bool = False,
        label: str | None = None,
        poison: bool | None = None,
    ) -> Buffer:
        """As `Bridge.empty`. `poison` overrides the bridge's setting."""
        buffer = super().empty(shape, dtype, memory=memory, exportable=exportable, label=label)
        if (self.poison if poison is None else poison) and not _about_to_fill.get():
            assert isinstance(buffer, CheckedBuffer)
            with buffer._record:
                buffer._poison, buffer._first_byte = poison_for(buffer.dtype), buffer._start
                self._repeat(buffer._poison.tile.view("u1"), buffer.reshape(buffer.size).view("u1"))
        return buffer

    def zeros(self, shape: ShapeLike, dtype: object, **options: Any) -> Buffer:
        """As `Bridge.zeros`."""
        with _no_poison():
            return super().zeros(shape, dtype, **options)

    def array(self, data: object, dtype: object = None, **options: Any) -> Buffer:
        """As `Bridge.array`."""
        with _no_poison():
            return super().array(data, dtype, **options)

    def check(self, timeout: float | None = None) -> None:
        """Raise `CheckError` for the stray writes since the last check, to closed buffers too. Waits for the GPU."""
        __tracebackhide__ = True
        self._check_usable()
        self._inspect(Deadline(timeout), everything=True)
        self._raise_reports()

    def trim(self) -> None:
        """As `Bridge.trim`. What the bands of closed buffers show is kept for `check`."""
        self._inspect(Deadline(None), everything=False)
        super().trim()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `Bridge.close`, and then raise what `check` would have."""
        __tracebackhide__ = True
        if self.closed:
            return
        deadline = Deadline(timeout)
        if self._hub.core.borrowed:
            self._check_can_leave(deadline)
        try:
            with suppress(ArgumentError, DriverError, WaitTimeoutError):  # closing works with buffers lent or lost
                self._inspect(deadline, everything=True)
        finally:
            while self._watched:
                self._watched.popitem()[0].close()
            super().close(deadline.left)
        self._raise_reports()

    def _allocate(self, shape: ShapeLike, dtype: object, memory: str, exportable: bool, label: str | None) -> Buffer:
        if not self.guards:
            buffer = super()._allocate(shape, dtype, memory, exportable, label)
            buffer.__class__ = CheckedBuffer
            return buffer
        layout = Buffer()
        layout._set_layout(shape, dtype)
        nbytes = BEFORE + layout.nbytes + AFTER
        self._unswept += nbytes
        if self._unswept > _SWEEP_BYTES:
            self._inspect(Deadline(None), everything=False)
        whole = super()._allocate(nbytes, "u1", memory, exportable, label)
        # The part between the bands takes over the record, so that it is a buffer like any other, and not a view.
        buffer = whole._derive(BEFORE, layout.shape, layout.dtype)
        buffer.__class__, buffer._base, whole.__class__ = CheckedBuffer, None, Allocation
        assert isinstance(whole, Allocation)
        with buffer._record:
            guards = Guards(whole, layout.dtype)
            with guards._record:
                guards.arm()
        self._watched[guards] = None
        return buffer

    def _repeat(self, tile: NDArray[Any], target: Buffer) -> None:
        """Fill bytes with a tile, by doubling, so that a large buffer needs no host copy of its size."""
        done = min(tile.size, target.size)
        target[:done].write(tile[:done])
        if done < target.size:
            with self.record() as work:
                while count := min(done, target.size - done):
                    work.copy(src=target[:count], dst=target[done : done + count])
                    done += count
            try:
                work.submit()
            finally:
                work.close()

    def _inspect(self, deadline: Deadline, *, everything: bool) -> None:
        """Read the bands of the buffers that nothing uses any more, and free those. With `everything`, read all."""
        with self._watch_lock:
            collect()
            self._unswept = 0
            for guards in list(self._watched):
                finished = guards.is_last_user
                if finished or everything:
                    self._reports += guards.inspect(deadline)
                if finished:
                    del self._watched[guards]
                    guards.close()

    def _raise_reports(self) -> None:
        __tracebackhide__ = True
        with self._watch_lock:
            reports, self._reports = self._reports, []
        if reports:
            raise CheckError("\n".join(reports))


@contextmanager
def _no_poison() -> Iterator[None]:
    token = _about_to_fill.set(True)
    try:
        yield
    finally:
        _about_to_fill.reset(token)
