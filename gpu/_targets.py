"""Which architecture to compile for, asked of the CUDA driver without making a context."""

from __future__ import annotations

from uuid import UUID


def query_target(uuid: UUID) -> tuple[int | None, int | None]:
    """The GPU's compute capability (90) and the driver's CUDA version (13000); None for what CUDA cannot tell."""
    from cuda.bindings import driver

    try:
        if driver.cuInit(0)[0]:
            return None, None
    except RuntimeError:  # no libcuda
        return None, None
    version = driver.cuDriverGetVersion()[1]
    for ordinal in range(driver.cuDeviceGetCount()[1] or 0):
        device = driver.cuDeviceGet(ordinal)[1]
        failed, found = driver.cuDeviceGetUuid(device)
        if not failed and bytes(found.bytes) == uuid.bytes:
            attribute = driver.CUdevice_attribute
            major = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)[1]
            minor = driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)[1]
            return major * 10 + minor, version
    return None, version
