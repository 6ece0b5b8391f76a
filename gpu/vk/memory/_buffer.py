"""A buffer for programs that use Vulkan alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..._dtypes import ShapeLike
from ..._errors import ArgumentError, show
from ..._host import host_data
from ..._lifetime import allocate, creation, holding
from ..driver._core import core_of
from ._allocation import Placement
from ._storage import BufferRange, create_storage, device_address, host_array

if TYPE_CHECKING:
    from .._device import Device


class Buffer(BufferRange):
    """A VkBuffer with memory of its own. Made by `Device.buffer`."""

    @creation
    def __init__(self, device: Device, shape: ShapeLike, dtype: object, memory: str, label: str | None) -> None:
        if memory not in ("device", "host"):
            raise ArgumentError(f"memory must be 'device' or 'host', not {show(memory)}")
        self._set_layout(shape, dtype)
        self._device = device
        placement = Placement(mapped=memory == "host")
        self._storage = allocate(lambda: create_storage(core_of(device), self._nbytes, placement, label), self._nbytes)
        self._record = self._storage.record

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._device

    @property
    def address(self) -> int:
        """The device address, for shaders and in-queue kernels."""
        self._check_open()
        return device_address(self)

    @creation
    def write(self, data: object, *, timeout: float | None = None) -> None:
        """Copy a host array in. Blocks until the device's earlier work, and the copy, are done."""
        source = host_data(data, self._shape, self._dtype, self._name())
        with holding(self):
            self._device.wait(timeout)
            if self._storage.mapped:
                host_array(self)[...] = source
                return
            with self._staging() as staging:
                host_array(staging)[...] = source
                self._copy(staging, self, timeout)

    @creation
    def numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """Copy to a new host array. Blocks until the device's earlier work, and the copy, are done."""
        with holding(self):
            self._device.wait(timeout)
            if self._storage.mapped:
                return host_array(self).copy()
            with self._staging() as staging:
                self._copy(self, staging, timeout)
                return host_array(staging).copy()

    def _staging(self) -> Buffer:
        return Buffer(self._device, self._shape, self._dtype, "host", "staging")

    def _copy(self, src: Buffer, dst: Buffer, timeout: float | None) -> None:
        with self._device.record() as commands:
            commands.copy(src=src, dst=dst)
        try:
            commands.submit().wait(timeout)
        finally:
            commands.close()
