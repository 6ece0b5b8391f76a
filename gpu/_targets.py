"""Which GPU a CUDA device is, and so what to compile for. Both APIs ask, and no context is made."""

from __future__ import annotations

from contextlib import suppress
from uuid import UUID

from ._errors import DriverError, UnavailableError
from ._libcuda import bindings, call


def attribute(handle: int, name: str) -> int:
    """The value of CU_DEVICE_ATTRIBUTE_`name`."""
    return int(
        call("cuDeviceGetAttribute", getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
    )


def device_handles() -> list[int]:
    """Every CUdevice, by ordinal."""
    return [int(call("cuDeviceGet", ordinal)) for ordinal in range(call("cuDeviceGetCount"))]


def device_uuid(handle: int) -> UUID:
    """The UUID that Vulkan knows a CUdevice by."""
    # Only the second version tells MIG instances apart. cuda.bindings 13 gives it the plain name.
    name = "cuDeviceGetUuid_v2" if hasattr(bindings(), "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    return UUID(bytes=bytes(call(name, handle).bytes))


def compute_capability(handle: int) -> tuple[int, int]:
    """The major and minor number of a CUdevice."""
    return attribute(handle, "COMPUTE_CAPABILITY_MAJOR"), attribute(handle, "COMPUTE_CAPABILITY_MINOR")


def query_target(uuid: UUID) -> tuple[int | None, int | None]:
    """The GPU's compute capability (90) and the driver's CUDA version (13000); None for what CUDA cannot tell."""
    version = None
    with suppress(UnavailableError, DriverError):
        version = call("cuDriverGetVersion")
        for handle in device_handles():
            if device_uuid(handle) == uuid:
                major, minor = compute_capability(handle)
                return major * 10 + minor, version
    return None, version
