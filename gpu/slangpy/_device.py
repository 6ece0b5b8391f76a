"""Adopting a SlangPy device. It does not tell what it enabled, so that is asked of the driver or known of SlangPy."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Literal

import slangpy

from .._errors import ArgumentError, show
from .._lifetime import Record, creation, record_of, request
from ..interop._bridge import Bridge, bridge_pool
from ..interop._routes import Route
from ..vk import Device, TimelineSemaphore
from ..vk.driver._api import Raw, from_user, vk
from ..vk.driver._core import core_of
from ..vk.driver._features import HOST_MEMORY, VIEW_HANDLES, Features
from ..vk.driver._physical import NVX_LAUNCH, Physical
from ..vk.driver._registry import registry

_COMMANDS = {
    "VK_KHR_external_memory_fd": b"vkGetMemoryFdKHR",
    "VK_KHR_external_memory_win32": b"vkGetMemoryWin32HandleKHR",
    "VK_KHR_external_semaphore_fd": b"vkGetSemaphoreFdKHR",
    "VK_KHR_external_semaphore_win32": b"vkGetSemaphoreWin32HandleKHR",
    HOST_MEMORY: b"vkGetMemoryHostPointerPropertiesEXT",
    NVX_LAUNCH: b"vkCmdCuLaunchKernelNVX",
    VIEW_HANDLES: b"vkGetImageViewHandleNVX",
}
"""For each extension that a bridge uses, a command that a device has only if it is enabled."""
_WHOLE_VERSIONS = ("VK_VERSION_1_0", "VK_VERSION_1_2")
_OTHER_FEATURES = ("dynamicRendering", "shaderDrawParameters", "storageBuffer16BitAccess")
"""SlangPy enables these, and all the features of those versions, wherever they are offered."""


@creation
def adopt(
    device: slangpy.Device,
    *,
    route: Route | Literal["auto"] = "auto",
    allow_cpu: bool = False,
    cuda: bool = True,
    lock: AbstractContextManager[Any] | None = None,
    label: str | None = None,
) -> Bridge:
    """Open a bridge on a SlangPy device. Work from both runs in the order in which it is submitted, with no host wait.

    The bridge keeps the device alive. `lock` is held around each of our submissions: give one if another thread may
    use SlangPy meanwhile. The other arguments are those of `gpu.Bridge`.
    """
    handles = _handles(device)
    physical, raw = Physical(from_user(handles["VkPhysicalDevice"], "VkPhysicalDevice")), handles["VkDevice"]
    family = physical.family(vk.QUEUE_GRAPHICS_BIT | vk.QUEUE_COMPUTE_BIT)
    assert family is not None  # SlangPy has found the same one
    adopted = Device.from_handles(
        instance=handles["VkInstance"],
        physical_device=handles["VkPhysicalDevice"],
        device=raw,
        queue=_first_queue(from_user(raw, "VkDevice"), family),
        family=family,
        extensions=_extensions(physical, from_user(raw, "VkDevice")),
        features=_features(physical),
        lock=lock,
        label=label,
    )
    keep(record_of(adopted), device)
    core_of(adopted).without_handoffs = True
    bridge = Bridge(adopted, route=route, allow_cpu=allow_cpu, cuda=cuda, label=label)
    bridge._own_device = adopted
    return bridge


@creation
def semaphore(bridge: Bridge, fence: slangpy.Fence, *, label: str | None = None) -> TimelineSemaphore:
    """A SlangPy fence as a timeline semaphore, for `bridge.signal` and `bridge.wait`. It keeps the fence alive."""
    check_owner(bridge, fence, (slangpy.Fence,), "semaphore")
    handle = from_user(fence.native_handle.value, "VkSemaphore")
    wrapped = TimelineSemaphore(bridge.device, borrowed=handle, label=label, group=record_of(bridge))
    keep(record_of(wrapped), fence)
    return wrapped


def check_owner(bridge: Bridge, resource: Any, kinds: tuple[type[Any], ...], function: str) -> None:
    """Raise unless `resource` is of one of those kinds, and from the device that `bridge` has adopted."""
    if not isinstance(bridge, Bridge) or not core_of(bridge.device).without_handoffs:
        raise ArgumentError(f"gpu.slangpy.{function} first takes a bridge from gpu.slangpy.adopt, not {show(bridge)}")
    bridge_pool(bridge).tracker.check()
    if not isinstance(resource, kinds):
        wanted = " or ".join(f"slangpy.{kind.__name__}" for kind in kinds)
        raise ArgumentError(f"gpu.slangpy.{function} takes a {wanted}, not a {type(resource).__name__}")
    if _handles(resource.device)["VkDevice"] != bridge.device.handle:
        raise ArgumentError(f"this {type(resource).__name__} belongs to another SlangPy device than the bridge's")


def keep(record: Record, owner: object) -> None:
    """Keep the SlangPy object behind a handle for as long as `record` lives. Its destructor runs outside our locks."""
    kept = [owner]
    record.on_destroy(lambda: request(kept.clear), repeatable=True)


def _handles(device: slangpy.Device) -> dict[str, int]:
    if not isinstance(device, slangpy.Device):
        raise ArgumentError(f"gpu.slangpy.adopt takes a slangpy.Device, not {show(device)}")
    if device.info.type != slangpy.DeviceType.vulkan:
        raise ArgumentError(
            f"this SlangPy device runs on {device.info.api_name}: create it with type=slangpy.DeviceType.vulkan"
        )
    return {handle.type.name: handle.value for handle in device.native_handles}


def _first_queue(device: Raw, family: int) -> Raw:
    out = vk.ffi.new("VkQueue *")
    vk.lib.vkGetDeviceQueue(device, family, 0, out)
    return out[0]


def _extensions(physical: Physical, device: Raw) -> list[str]:
    offered = physical.info.extensions
    return [name for name in _COMMANDS if name in offered and vk.lib.vkGetDeviceProcAddr(device, _COMMANDS[name])]


def _features(physical: Physical) -> frozenset[str]:
    whole = (each.members for each in registry().feature_structs if each.sources[0] in _WHOLE_VERSIONS)
    return Features(physical, ()).names() & set(_OTHER_FEATURES).union(*whole)
