"""The extensions and features that this library needs, enables and checks shaders against."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from .._errors import UnavailableError
from .._handles import HandleKind, native_kind
from ._api import Raw, chain, from_user, new, vk
from ._instance import API_1_2, API_1_3
from ._physical import NV_LAUNCH, NVX_LAUNCH, Physical

HOST_MEMORY = "VK_EXT_external_memory_host"
VIEW_HANDLES = "VK_NVX_image_view_handle"
LAUNCH_FEATURE = "cudaKernelLaunchFeatures"
REQUIRED_FEATURES = ("timelineSemaphore", "bufferDeviceAddress")
_ATOMIC_FLOAT = "VK_EXT_shader_atomic_float"

# These slow every shader down, or serve tools and device groups only.
_UNWANTED = ("robust", "protectedMemory", "bufferDeviceAddressCaptureReplay", "bufferDeviceAddressMultiDevice")

_FEATURE_FOR_CAPABILITY = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    32: "shaderClipDistance",
    34: "imageCubeArray",
    39: "shaderInt8",
    45: "imageCubeArray",
    55: "shaderStorageImageReadWithoutFormat",
    56: "shaderStorageImageWriteWithoutFormat",
    4427: "shaderDrawParameters",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    4472: "rayQuery",
    5302: "runtimeDescriptorArray",
    5345: "vulkanMemoryModel",
    6022: "cooperativeMatrix",
    6033: "shaderBufferFloat32AtomicAdd",
    6034: "shaderBufferFloat64AtomicAdd",
}


@dataclass(frozen=True)
class Requirements:
    """What to enable on a VkDevice so that this library can adopt it. Features go by their Vulkan member names."""

    api_version: tuple[int, int]
    extensions: tuple[str, ...]
    features: tuple[str, ...]


def requirements(physical_device: object) -> Requirements:
    """The extensions and features to enable, of those that a VkPhysicalDevice (integer, cffi or ctypes) offers."""
    return requirements_of(Physical(from_user(physical_device, "VkPhysicalDevice")))


def requirements_of(physical: Physical) -> Requirements:
    """As `requirements`. Raises if the device cannot serve at all."""
    info = physical.info
    if physical.api_version < API_1_2:
        raise UnavailableError(f"{info.name} has Vulkan {'.'.join(map(str, info.api_version))}; vkcuda needs 1.2")
    supported = feature_names(_query(physical))
    check_required(supported, f"{info.name} lacks")
    launches = LAUNCH_FEATURE in supported
    wanted = (*sharing_extensions(), HOST_MEMORY, *[NV_LAUNCH] * launches, NVX_LAUNCH, VIEW_HANDLES)
    extensions = tuple(name for name in wanted if name in info.extensions)
    return Requirements((1, 2), extensions, (*REQUIRED_FEATURES, *[LAUNCH_FEATURE] * launches))


def sharing_extensions() -> tuple[str, str]:
    """This platform's extensions for exporting memory and semaphores, in that order."""
    suffix = "fd" if native_kind() is HandleKind.FD else "win32"
    return f"VK_KHR_external_memory_{suffix}", f"VK_KHR_external_semaphore_{suffix}"


def check_required(features: Collection[str], complaint: str) -> None:
    """Raise, naming them, if required features are not among `features`."""
    if missing := [name for name in REQUIRED_FEATURES if name not in features]:
        raise UnavailableError(f"{complaint} the Vulkan 1.2 feature {' and '.join(missing)}")


def everything_useful(physical: Physical) -> tuple[list[str], list[Raw]]:
    """The extensions and feature structs for a device of our own: whatever a user's shader might want."""
    extensions = list(requirements_of(physical).extensions)
    extensions += [_ATOMIC_FLOAT] * (_ATOMIC_FLOAT in physical.info.extensions)
    structs = _query(physical)
    for struct in structs:
        for name, holder in _members(struct):
            if name.startswith(_UNWANTED):
                setattr(holder, name, 0)
    return extensions, structs


def feature_names(structs: list[Raw]) -> frozenset[str]:
    """The names of the features that are set."""
    return frozenset(name for struct in structs for name, holder in _members(struct) if getattr(holder, name))


def missing_for_shader(capabilities: Collection[int], enabled: Collection[str]) -> list[str]:
    """The features that a shader's SPIR-V capabilities call for and that are not enabled."""
    return sorted({_FEATURE_FOR_CAPABILITY[c] for c in capabilities if c in _FEATURE_FOR_CAPABILITY} - set(enabled))


def _query(physical: Physical) -> list[Raw]:
    offered = {
        "VkPhysicalDeviceFeatures2": True,
        "VkPhysicalDeviceVulkan11Features": True,
        "VkPhysicalDeviceVulkan12Features": True,
        "VkPhysicalDeviceVulkan13Features": physical.api_version >= API_1_3,
        "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT": _ATOMIC_FLOAT in physical.info.extensions,
        "VkPhysicalDeviceCudaKernelLaunchFeaturesNV": NV_LAUNCH in physical.info.extensions,
    }
    structs = [new(name) for name, present in offered.items() if present]
    vk.lib.vkGetPhysicalDeviceFeatures2(physical.raw, chain(*structs))
    return structs


def _members(struct: Raw) -> list[tuple[str, Raw]]:
    holder = getattr(struct, "features", struct)
    return [(name, holder) for name in dir(holder) if name not in ("sType", "pNext")]
