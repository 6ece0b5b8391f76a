"""A bridge whose buffers catch stray writes and missing ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from numpy.typing import NDArray

from .._dtypes import ShapeLike
from .._errors import ArgumentError, ClosedError, DriverError, WaitTimeoutError
from .._lifetime import CLOSE_TIMEOUT, creation
from .._waiting import Deadline
from ..interop._bridge import Bridge
from ..interop._closing import check_can_leave
from ..interop.memory._buffer import Buffer
from ..interop.memory._pool import MemoryKind
from ..interop.memory._shared import track_of
from ..interop.order._far_side import HostSide
from ._guards import AFTER, BEFORE, Watchman
from ._poison import poison_for
from ._sanitizer import Sanitizer
from ._unwritten import Poisoned

_about_to_fill = ContextVar("about_to_fill", default=False)


class CheckedBridge(Bridge):
    """A `gpu.Bridge`, made with the same arguments, whose buffers are checked.

    With `guards`, each has a band on both sides, which `check` and `close` inspect. With `poison`, `empty` buffers hold
    a pattern that reading them back reports. Both are attributes too, and apply to the buffers made from then on.

    With `sanitize`, the bridge takes the cpu route and checks each load and store of its kernels. `submit` then raises
    `KernelError` for a race, an access that is out of bounds or misaligned, or a read of memory that nobody wrote.

    Examples:
        with gpu.testing.CheckedBridge(allow_cpu=True) as checked:
            try:
                checked.empty(4, "f4").numpy()
            except gpu.testing.CheckError as error:
                print(error)  # nothing has written it
    """

    def __init__(
        self, *arguments: Any, guards: bool = True, poison: bool = True, sanitize: bool = False, **options: Any
    ) -> None:
        if sanitize:
            if options.get("route", "auto") not in ("auto", "cpu"):
                raise ArgumentError(f"the sanitizer runs on the cpu route only: leave out route={options['route']!r}")
            options["route"] = "cpu"
        self.poison = poison
        self._watchman, self._sanitizer = Watchman(), Sanitizer()
        super().__init__(*arguments, **options)
        self._pool.on_buffer = self._watchman.watch
        self.guards, self.sanitize = guards, sanitize

    @property
    def sanitize(self) -> bool:
        """Whether the launches that are submitted from now on are sanitized. It can be set on the cpu route only."""
        side = self._tracker.side
        return isinstance(side, HostSide) and side.sanitizer is not None

    @sanitize.setter
    def sanitize(self, wanted: bool) -> None:
        side = self._tracker.side
        if isinstance(side, HostSide) and side.on_host:
            side.sanitizer = self._sanitizer if wanted else None
        elif wanted:
            raise ArgumentError("the sanitizer runs on the cpu route only: open a CheckedBridge(sanitize=True)")

    @property
    def guards(self) -> bool:
        """Whether new buffers get guard bands."""
        return any(self._pool.margins)

    @guards.setter
    def guards(self, wanted: bool) -> None:
        self._pool.margins = (BEFORE, AFTER) if wanted else (0, 0)

    @creation
    def empty(
        self,
        shape: ShapeLike,
        dtype: object,
        *,
        memory: MemoryKind = "vulkan",
        exportable: bool = False,
        label: str | None = None,
        poison: bool | None = None,
    ) -> Buffer:
        """As `Bridge.empty`. `poison` overrides the bridge's setting."""
        self._watchman.sweep_if_due()
        buffer = super().empty(shape, dtype, memory=memory, exportable=exportable, label=label)
        if (self.poison if poison is None else poison) and not _about_to_fill.get():
            pattern = poison_for(buffer.dtype)
            track_of(buffer).on_read = Poisoned(pattern, buffer.offset)
            self._repeat(pattern.tile.view("u1"), buffer.reshape(buffer.size).view("u1"))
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
        self._watchman.inspect(Deadline(timeout), everything=True)
        self._watchman.raise_reports()

    def trim(self) -> None:
        """As `Bridge.trim`. What the bands of closed buffers show is kept for `check`."""
        self._watchman.inspect(Deadline(None), everything=False)
        super().trim()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `Bridge.close`, and then raise what `check` would have."""
        __tracebackhide__ = True
        super().close(timeout)

    def _close_steps(self, deadline: Deadline) -> None:
        __tracebackhide__ = True
        if self._tracker.core.borrowed and not self.closed:
            check_can_leave(self._tracker, deadline)
        try:
            # Closing works with buffers lent or lost.
            with suppress(ArgumentError, ClosedError, DriverError, WaitTimeoutError):
                self._watchman.inspect(deadline, everything=True)
        finally:
            self._watchman.close()
            super()._close_steps(deadline)
        self._watchman.raise_reports()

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


@contextmanager
def _no_poison() -> Iterator[None]:
    token = _about_to_fill.set(True)
    try:
        yield
    finally:
        _about_to_fill.reset(token)
