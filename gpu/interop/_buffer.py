"""A buffer that Vulkan and CUDA both see."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .. import _dlpack
from .._errors import ArgumentError, UnsupportedError
from .._lifetime import Record, holding
from ..vk._storage import BufferRange, Storage
from ._lending import prepare_export
from ._routes import ROUTES
from ._shared import Shared
from ._tensor_copies import copy_buffer
from ._track import Track

if TYPE_CHECKING:
    from ._bridge import Bridge
    from ._slabs import Slab


class Buffer(BufferRange, Shared):
    """Typed, contiguous memory on a bridge. Made by `Bridge.array`, `empty` and `zeros`.

    All its uses through this library are ordered, whichever side they run on. Slices and views share the memory and
    that ordering. Tensors made from it keep the memory alive.
    """

    _record: Track
    _pointer = 0
    """CUDA's address, or on the cpu route the host's, for the start of the VkBuffer. Zero if it has none."""
    _exportable: Slab | None = None
    _interface_keeper: _dlpack.Keeper | None = None

    def _place(self, bridge: Bridge, track: Track, storage: Storage, pointer: int) -> None:
        self._bridge, self._storage, self._pointer, self._start = bridge, storage, pointer, track.offset
        self._record = track

    def mapped(self, *, timeout: float | None = None) -> NDArray[Any]:
        """The memory itself as an array, for `memory="host"`. Blocks until earlier work on this buffer has ended.

        The array stays valid for as long as it lives. Ordering its later use against later work is up to the caller.
        """
        with holding(self):
            if not self._storage.mapped:
                raise ArgumentError(f'{self._name()} is in GPU memory: make it with memory="host", or use numpy()')
            if self._record.loan is None:
                self.wait(timeout)
            address = self._storage.mapped + self._start
            return _dlpack.host_view(address, self._shape, self._dtype, self._tensor_record())

    def address(self, route: str | None = None) -> int:
        """The address that kernels on a route see, by default the bridge's. Shaders see that of "vulkan"."""
        self._check_open()
        route = self._bridge.route if route is None else route
        if route not in ("vulkan", *self._bridge._available):
            known = "this bridge does not have" if route in ROUTES else "is not one of"
            raise ArgumentError(f"route {route!r} {known}: vulkan, {', '.join(self._bridge._available)}")
        return self._cuda_address() if route in ("stream", "cpu") else self._device_address()

    def __dlpack_device__(self) -> tuple[int, int]:
        context = self._bridge.context
        return (_dlpack.CUDA, context.device.ordinal) if context else (_dlpack.CPU, 0)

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
            prepare_export(self._bridge._hub, self._record, None if stream == -1 else stream or 1)
            record = self._tensor_record()
            return _dlpack.export(
                address, self._shape, self._dtype, device=device, record=record, max_version=max_version
            )

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._bridge.context is None:
            raise AttributeError("buffers on the cpu route are not CUDA arrays: use DLPack")
        with holding(self):
            address = self._cuda_address()
            stream = prepare_export(self._bridge._hub, self._record, None)
            # This protocol has no deleter. Its consumers keep this object, so the memory stays until it is collected.
            self._interface_keeper = self._interface_keeper or _dlpack.Keeper(self._tensor_record())
            return _dlpack.array_interface(address, self._shape, self._dtype, stream)

    def _cuda_address(self) -> int:
        if not self._pointer:
            raise UnsupportedError(
                f"{self._name()} is not shared with CUDA, so only steps in a Vulkan queue can use it"
            )
        return self._pointer + self._start

    def _tensor_record(self) -> Record:
        return Record("exported tensor", self.label, needs=[self._record])

    def _copy_tensor(self, tensor: object, stream: object, *, into_tensor: bool) -> None:
        copy_buffer(self, tensor, stream, into_tensor=into_tensor)
