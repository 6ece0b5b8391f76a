"""A buffer that Vulkan and CUDA both see."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from ... import _dlpack
from ..._dtypes import ShapeLike
from ..._errors import ArgumentError
from ..._lifetime import Record, creation, holding
from ..._waiting import Deadline
from ...vk.memory._storage import BufferRange, device_address, host_array, require_usage
from ...vk.steps._uses import use
from ...work._access import Access
from ...work._actions import Update
from ...work._steps import Step
from .._routes import ROUTES, Route
from ..order._lending import prepare_export
from ..order._queue_work import run_once
from ..order._track import Track, written
from ..order._tracker import claiming
from ._shared import Shared, cuda_address
from ._staging import MAX_REUSED
from ._tensor_copies import copy_buffer

if TYPE_CHECKING:
    from ._pool import Pool
    from ._slabs import Slab

_MAX_INLINE = 4 << 10
"""The largest write whose bytes travel in a command buffer."""


class Buffer(BufferRange, Shared):
    """Typed, contiguous memory on a bridge. Made by `Bridge.array`, `empty` and `zeros`.

    All its uses through this library are ordered, whichever side they run on. Slices and views share the memory and
    that ordering. Tensors made from it keep the memory alive.

    Examples:
        x = bridge.array(np.arange(6, dtype="i4").reshape(3, 2))
        x[1:].write([[7, 7], [8, 8]])  # a slice is a view
        assert x.numpy().tolist() == [[0, 1], [7, 7], [8, 8]]
    """

    if TYPE_CHECKING:
        _record: Track
    else:
        _record = None  # a plain attribute: the base's descriptor would make Python build a dict for each buffer
    _exportable: Slab | None = None
    _interface_keeper: _dlpack.Keeper | None = None

    def __init__(self, pool: Pool, shape: ShapeLike, dtype: object) -> None:
        self._pool = pool
        self._set_layout(shape, dtype)

    def _view(self, **changes: object) -> Self:
        """Set one by one, its attributes need no dict, so a recording of many slices gives the collector less work."""
        self._check_open()
        other = object.__new__(type(self))
        for name, value in dict(vars(self), _base=self._base or self, **changes).items():
            setattr(other, name, value)
        return other

    @creation
    def mapped(self, *, timeout: float | None = None) -> NDArray[Any]:
        """The memory itself as an array, for `memory="host"`. Blocks until earlier work on this buffer has ended.

        The array stays valid for as long as it lives. Ordering its later use against later work is up to the caller.

        Raises:
            ArgumentError: The buffer is in GPU memory, or a recording that is still open has steps for it.
        """
        with holding(self):
            if not self._storage.mapped:
                raise ArgumentError(f'{self._name()} is in GPU memory: make it with memory="host", or use numpy()')
            self._check_exposure("mapped()")
            if self._record.loan is None:
                self.wait(timeout)
            address = self._storage.mapped + self._start
            return _dlpack.host_view(address, self._shape, self._dtype, self._tensor_record())

    def address(self, route: Route | Literal["vulkan"] | None = None) -> int:
        """The address that kernels on a route see, by default the bridge's. Shaders see that of "vulkan"."""
        self._check_open()
        routes = self._pool.routes
        route = cast(Route, routes.tried[0]) if route is None else route
        if route not in ("vulkan", *routes.available):
            known = "this bridge does not have" if route in ROUTES else "is not one of"
            raise ArgumentError(f"route {route!r} {known}: vulkan, {', '.join(routes.available)}")
        return cuda_address(self) if route in ("stream", "cpu") else device_address(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._pool.tracker.side.dlpack_device()

    @creation
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Export without a copy. Outside `on_cuda`, the library's next use of the buffer synchronizes the context."""
        device = self.__dlpack_device__()
        _dlpack.check_request(device, dl_device, copy)
        with holding(self):
            self._check_exposure("making a tensor")
            address = cuda_address(self)
            # To a consumer None is the legacy stream, and -1 means that it orders its work by itself.
            prepare_export(self._pool.tracker, self._record, None if stream == -1 else stream or 1)
            record = self._tensor_record()
            return _dlpack.export(
                address, self._shape, self._dtype, device=device, record=record, max_version=max_version
            )

    @property
    @creation
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._pool.tracker.side.ordinal is None:
            raise AttributeError("this buffer is not a CUDA array: on the cpu route, use DLPack")
        with holding(self):
            self._check_exposure("making a tensor")
            address = cuda_address(self)
            stream = prepare_export(self._pool.tracker, self._record, None)
            # This protocol has no deleter. Its consumers keep this object, so the memory stays until it is collected.
            if self._interface_keeper is None:
                record = self._tensor_record()
                self._interface_keeper, record.kept = _dlpack.Keeper(record), True
            return _dlpack.array_interface(address, self._shape, self._dtype, stream)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Only for a launch on Warp's CPU device, which would otherwise write to the copy that `__array__` makes."""
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("warp."):
            raise AttributeError("a buffer reaches NumPy as a copy")
        if not self._pool.tracker.side.on_host:
            raise ArgumentError(f"{self._name()} is in GPU memory: launch on Warp's CUDA device")
        # Warp holds this buffer, and runs the kernel at once.
        return np.from_dlpack(cast(Any, self)).__array_interface__

    def _check_exposure(self, call: str) -> None:
        """Raise if whoever gets this memory itself, to read or write, would overtake this thread's recorded steps."""
        if recordings := self._pool.tracker.open_recordings:
            recordings.check(call, [use(self, 0, True)], "record the code as work.call(function, buffer)")

    def _tensor_record(self) -> Record:
        return Record("exported tensor", self.label, needs=[self._record])

    def _copy_tensor(self, tensor: object, stream: object, timeout: float | None, *, into_tensor: bool) -> None:
        copy_buffer(self, tensor, stream, timeout, into_tensor=into_tensor)

    def _write_later(self, source: NDArray[Any], timeout: float | None) -> bool:
        tracker, track, nbytes = self._pool.tracker, self._record, self._nbytes
        if not 0 < nbytes <= MAX_REUSED or self._storage.mapped:
            return False
        if track.on_write is not None:
            written([track])
        if self._view_closed:
            self._check_open()
        target = track, self._storage.raw, self._start, nbytes
        if nbytes <= _MAX_INLINE and not (self._start | nbytes) % 4:
            data = source.tobytes()
            if not tracker.when_free((track,), tracker.uploads.add, (target, data), timeout, (), False):
                require_usage(self, "TRANSFER_DST")
                with holding(self):
                    run_once(tracker, [Step(Update(self), [use(self, Access.TRANSFER, True)], data)], "write", timeout)
            return True
        pool = self._pool
        return tracker.uploads.accepts(track) and pool.stages.write_later(target, source, timeout, pool.new_stage)

    def _write_from_host(self, source: NDArray[Any], timeout: float | None) -> None:
        track = self._record
        if track.mapped and track.claim is None and track.escape is None and not track.running():
            with claiming(self._pool.tracker, "a write", [track], timeout):
                if not track.running():
                    written([track])
                    host_array(self)[...] = source
                    return
        super()._write_from_host(source, timeout)

    def _read_into(self, array: NDArray[Any], deadline: Deadline) -> None:
        if not self._record.mapped:
            super()._read_into(array, deadline)
            return
        with claiming(self._pool.tracker, "a read", [self._record], deadline.left, [self._record]):
            array[...] = host_array(self).reshape(array.shape)


def place(buffer: Buffer, track: Track, pointer: int, start: int, listed: bool = True) -> None:
    """Give a new buffer the memory of `track` from `start`. If it is `listed`, `Pool.buffer_at` finds it."""
    storage: Any = track.memory
    buffer._storage, buffer._start, buffer._record, track.pointer = storage, start, track, pointer
    track.belongs_to(buffer)
    if listed:
        buffer._pool.addresses.add(buffer, storage, pointer, track.offset)


class HeldBytes(Buffer):
    """Bytes of the memory that `buffer` lies in, from an offset as `Buffer.offset` counts them.

    They can be read and written for as long as anything keeps that memory, even once its owner has closed it.
    """

    def __init__(self, buffer: Buffer, offset: int, nbytes: int) -> None:
        super().__init__(buffer._pool, nbytes, "u1")
        place(self, buffer._record, buffer._record.pointer, offset, listed=False)

    @property
    def closed(self) -> bool:
        return not self._record.alive

    def close(self) -> None:
        pass
