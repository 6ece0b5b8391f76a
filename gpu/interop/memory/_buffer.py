"""A buffer that Vulkan and CUDA both see."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast

from numpy.typing import NDArray

from ... import _dlpack
from ..._dtypes import ShapeLike
from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import Record, creation, holding
from ..._waiting import Deadline
from ...vk.memory._storage import BufferRange, Storage
from .._routes import ROUTES, Route
from ..order._cuda_side import CudaSide
from ..order._lending import prepare_export
from ..order._queue_work import run_once
from ..order._track import Track, written
from ..order._tracker import claiming
from ..order._uploads import MAX_BYTES, update
from ._shared import Shared
from ._tensor_copies import copy_buffer

if TYPE_CHECKING:
    from ._pool import Pool
    from ._slabs import Slab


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
    _pointer = 0
    """CUDA's address, or on the cpu route the host's, for the start of the VkBuffer. Zero if it has none."""
    _exportable: Slab | None = None
    _interface_keeper: _dlpack.Keeper | None = None

    def __init__(self, pool: Pool, shape: ShapeLike, dtype: object) -> None:
        self._pool = pool
        self._set_layout(shape, dtype)

    def _place(self, track: Track, storage: Storage, pointer: int, start: int, listed: bool = True) -> None:
        """Give a new buffer its memory. If it is `listed`, `Pool.buffer_at` finds it."""
        self._storage, self._pointer, self._start = storage, pointer, start
        self._record = track
        track.belongs_to(self)
        if listed:
            self._pool.addresses.add(self, storage, pointer, track.offset)

    @creation
    def mapped(self, *, timeout: float | None = None) -> NDArray[Any]:
        """The memory itself as an array, for `memory="host"`. Blocks until earlier work on this buffer has ended.

        The array stays valid for as long as it lives. Ordering its later use against later work is up to the caller.

        Raises:
            ArgumentError: The buffer is in GPU memory.
        """
        with holding(self):
            if not self._storage.mapped:
                raise ArgumentError(f'{self._name()} is in GPU memory: make it with memory="host", or use numpy()')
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
        return self._cuda_address() if route in ("stream", "cpu") else self._device_address()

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
            address = self._cuda_address()
            # To a consumer None is the legacy stream, and -1 means that it orders its work by itself.
            prepare_export(self._pool.tracker, self._record, None if stream == -1 else stream or 1)
            record = self._tensor_record()
            return _dlpack.export(
                address, self._shape, self._dtype, device=device, record=record, max_version=max_version
            )

    @property
    @creation
    def __cuda_array_interface__(self) -> dict[str, object]:
        if not isinstance(self._pool.tracker.side, CudaSide):
            raise AttributeError("this buffer is not a CUDA array: on the cpu route, use DLPack")
        with holding(self):
            address = self._cuda_address()
            stream = prepare_export(self._pool.tracker, self._record, None)
            # This protocol has no deleter. Its consumers keep this object, so the memory stays until it is collected.
            if self._interface_keeper is None:
                record = self._tensor_record()
                self._interface_keeper, record.kept = _dlpack.Keeper(record), True
            return _dlpack.array_interface(address, self._shape, self._dtype, stream)

    def _cuda_address(self) -> int:
        if not self._pointer:
            raise UnsupportedError(
                f"{self._name()} is not shared with CUDA, so only steps in a Vulkan queue can use it"
            )
        return self._pointer + self._start

    def _tensor_record(self) -> Record:
        return Record("exported tensor", self.label, needs=[self._record])

    def _copy_tensor(self, tensor: object, stream: object, timeout: float | None, *, into_tensor: bool) -> None:
        copy_buffer(self, tensor, stream, timeout, into_tensor=into_tensor)

    def _write_small(self, source: NDArray[Any], timeout: float | None) -> bool:
        """Leave a few whole words to go along with the next submission, if they can."""
        if not 0 < self._nbytes <= MAX_BYTES or (self._start | self._nbytes) % 4 or self._storage.mapped:
            return False
        tracker, track, data = self._pool.tracker, self._record, source.tobytes()
        if track.on_write is not None:
            written([track])
        if not tracker.when_free((track,), tracker.uploads.add, (self, data), timeout, (), False):
            self._require("TRANSFER_DST")
            with holding(self):
                run_once(tracker, [update(self, data)], "write", timeout)
        return True

    def _write_from_host(self, source: NDArray[Any], timeout: float | None) -> None:
        track = self._record
        if track.mapped and track.claim is None and track.escape is None and not track.running():
            with claiming(self._pool.tracker, "a write", [track], timeout):
                if not track.running():
                    written([track])
                    self._host_array()[...] = source
                    return
        super()._write_from_host(source, timeout)

    def _read_into(self, array: NDArray[Any], deadline: Deadline) -> None:
        if not self._record.mapped:
            super()._read_into(array, deadline)
            return
        with claiming(self._pool.tracker, "a read", [self._record], deadline.left, [self._record]):
            array[...] = self._host_array().reshape(array.shape)
