"""The GPUs that CUDA sees. Nothing here creates a context."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import _handles
from .._dtypes import whole_number
from .._errors import ArgumentError, UnavailableError
from .._libcuda import call, check, require
from .._targets import compute_capability, device_handles, device_uuid
from ._arguments import address
from ._raw import ffi, resolve

if TYPE_CHECKING:
    import uuid

_D3D11_DEVICE_LIST_ALL = 1
_NOT_A_CUDA_DEVICE = (100, 500)  # CUDA_ERROR_NO_DEVICE and CUDA_ERROR_NOT_FOUND


@dataclass(frozen=True)
class DeviceInfo:
    """One CUDA device.

    Attributes:
        ordinal: Its number in this process, which depends on CUDA_VISIBLE_DEVICES.
        name: What the driver calls it.
        uuid: Its identity, which is the same for every API.
        compute_capability: The major and minor version, such as (9, 0).
        total_memory: Its memory, in bytes.
    """

    ordinal: int
    name: str
    uuid: uuid.UUID
    compute_capability: tuple[int, int]
    total_memory: int

    def __str__(self) -> str:
        return f"device {self.ordinal} ({self.name})"


def devices() -> list[DeviceInfo]:
    """Every CUDA device, by ordinal. Empty if there is no driver."""
    try:
        require()
    except UnavailableError:
        return []
    return [describe(ordinal) for ordinal in range(call("cuDeviceGetCount"))]


def primary_context_is_active(ordinal: int = 0) -> bool:
    """Whether anything in this process has started that device's primary context, and nothing has reset it since."""
    _, active = call("cuDevicePrimaryCtxGetState", device_handle(ordinal))
    return bool(active)


def device_handle(ordinal: int) -> int:
    """The CUdevice for an ordinal that a user gave."""
    require()
    ordinal = whole_number(ordinal, "a CUDA ordinal", -(1 << 63))
    count = call("cuDeviceGetCount")
    if not count:
        raise UnavailableError("CUDA sees 0 devices: check CUDA_VISIBLE_DEVICES")
    if not 0 <= ordinal < count:
        raise ArgumentError(f"there is no CUDA device {ordinal}: CUDA sees {count} device{'s' * (count != 1)}")
    return int(call("cuDeviceGet", ordinal))


def ordinal_of(handle: int) -> int:
    """The ordinal of a CUdevice."""
    return device_handles().index(handle)


def describe(ordinal: int) -> DeviceInfo:
    """Look one device up."""
    handle = device_handle(ordinal)
    return DeviceInfo(
        int(ordinal),
        call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(errors="replace"),
        device_uuid(handle),
        compute_capability(handle),
        int(call("cuDeviceTotalMem", handle)),
    )


def d3d11_ordinal(device_pointer: object) -> int:
    """The ordinal of the GPU that an ID3D11Device runs on."""
    pointer = address(device_pointer, "a Direct3D 11 device pointer")
    if not pointer:
        raise ArgumentError("the Direct3D 11 device pointer is null")
    if not _handles.on_windows():
        raise UnavailableError("Direct3D 11 exists on Windows only")
    require()
    get_devices = resolve("cuD3D11GetDevices", "unsigned *, int *, unsigned, size_t, int")  # not in cuda.bindings
    if get_devices is None:
        raise UnavailableError("this NVIDIA driver has no Direct3D 11 interoperability")
    count, handle = ffi().new("unsigned *"), ffi().new("int *")
    code = get_devices(count, handle, 1, pointer, _D3D11_DEVICE_LIST_ALL)
    if code in _NOT_A_CUDA_DEVICE or not (code or count[0]):
        raise UnavailableError("that Direct3D 11 device is not on a GPU that CUDA sees: create it on an NVIDIA adapter")
    check("cuD3D11GetDevices", code)
    return ordinal_of(handle[0])
