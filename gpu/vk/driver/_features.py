"""The extensions and features that this library needs, and asking a device which it offers."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass

from ..._errors import ArgumentError, UnavailableError
from ..._handles import HandleKind, native_kind
from ..._targets import query_target
from ._api import Raw, from_user, vk
from ._instance import API_1_2
from ._physical import NV_LAUNCH, NVX_LAUNCH, Physical
from ._registry import registry

HOST_MEMORY = "VK_EXT_external_memory_host"
VIEW_HANDLES = "VK_NVX_image_view_handle"
LAUNCH_FEATURE = "cudaKernelLaunchFeatures"
LAUNCH_EXTENSIONS = (NV_LAUNCH, NVX_LAUNCH, VIEW_HANDLES)
LAUNCH_SWITCH = "VKCUDA_LAUNCH_EXTENSION"
REQUIRED_FEATURES = ("timelineSemaphore", "bufferDeviceAddress")


@dataclass(frozen=True)
class Requirements:
    """What to enable on a VkDevice so that this library can adopt it.

    Attributes:
        api_version: The least version of Vulkan to ask for.
        extensions: Device extensions.
        features: Features, by the names of their structs' members.
    """

    api_version: tuple[int, int]
    extensions: tuple[str, ...]
    features: tuple[str, ...]


def requirements(physical_device: object, *, launch_extension: bool = True) -> Requirements:
    """The extensions and features to enable, of those that a VkPhysicalDevice (integer, cffi or ctypes) offers.

    The extension that runs kernels in a Vulkan queue is left out where `gpu.vk.Device` would leave it off. If
    vkCreateDevice fails with it, ask again with `launch_extension=False`.
    """
    physical = Physical(from_user(physical_device, "VkPhysicalDevice"))
    return requirements_of(physical, launches=launch_obstacle(physical, launch_extension) is None)


def requirements_of(physical: Physical, *, launches: bool) -> Requirements:
    """As `requirements`. Raises if the device cannot serve at all."""
    info = physical.info
    if physical.api_version < API_1_2:
        raise UnavailableError(f"{info.name} has Vulkan {'.'.join(map(str, info.api_version))}; vkcuda needs 1.2")
    wanted = (*sharing_extensions(), HOST_MEMORY, *(LAUNCH_EXTENSIONS if launches else ()))
    extensions = [name for name in wanted if name in info.extensions]
    supported = Features(physical, extensions).names()
    check_required(supported, f"{info.name} lacks")
    if LAUNCH_FEATURE in supported:
        return Requirements((1, 2), tuple(extensions), (*REQUIRED_FEATURES, LAUNCH_FEATURE))
    return Requirements((1, 2), tuple(name for name in extensions if name != NV_LAUNCH), REQUIRED_FEATURES)


def launch_obstacle(physical: Physical, wanted: bool) -> str | None:
    """Why the extension that runs CUDA kernels in a queue must stay off, or None."""
    info = physical.info
    switch = os.environ.get(LAUNCH_SWITCH) or "1"
    if switch not in ("0", "1"):
        raise ArgumentError(f"{LAUNCH_SWITCH} must be 0 or 1, not {switch!r}")
    if not info.extensions & {NV_LAUNCH, NVX_LAUNCH}:
        return f"{info.name} offers neither {NV_LAUNCH} nor {NVX_LAUNCH}"
    if switch == "0":
        return f"{LAUNCH_SWITCH}=0 turns it off"
    if not wanted:
        return "the device was opened for routes that do not need it"
    # NVIDIA's driver crashes the process in vkCreateDevice if CUDA cannot find the GPU.
    if info.kind != "cpu" and query_target(info.uuid)[0] is None:
        return f"CUDA cannot see {info.name} (check CUDA_VISIBLE_DEVICES)"
    return None


def sharing_extensions() -> tuple[str, str]:
    """This platform's extensions for exporting memory and semaphores, in that order."""
    suffix = "fd" if native_kind() is HandleKind.FD else "win32"
    return f"VK_KHR_external_memory_{suffix}", f"VK_KHR_external_semaphore_{suffix}"


def check_required(features: Collection[str], complaint: str) -> None:
    """Raise, naming them, if required features are not among `features`."""
    if missing := [name for name in REQUIRED_FEATURES if name not in features]:
        raise UnavailableError(f"{complaint} the Vulkan 1.2 feature {' and '.join(missing)}")


class Features:
    """A chain of the feature structs of a device and some of its extensions, with all that it offers set.

    The structs are laid out from the registry, since many are newer than the `vulkan` package.
    """

    def __init__(self, physical: Physical, extensions: Collection[str]) -> None:
        ffi, sources = vk.ffi, {*physical.versions, *extensions}
        header = ffi.sizeof("VkBaseOutStructure")
        self._structs: list[tuple[Raw, list[str], Raw]] = []
        in_core: set[str] = set()
        for struct in registry().feature_structs:
            # An extension's struct may not be chained beside the core struct that absorbed it.
            if sources.isdisjoint(struct.sources) or in_core.issuperset(struct.members):
                continue
            if struct.sources[0] in physical.versions:
                in_core.update(struct.members)
            memory = ffi.new("char[]", header + 4 * len(struct.members) + 4)
            ffi.cast("VkBaseOutStructure *", memory).sType = struct.structure_type
            if self._structs:
                ffi.cast("VkBaseOutStructure *", self._structs[-1][0]).pNext = ffi.cast("void *", memory)
            self._structs.append((memory, struct.members, ffi.cast("VkBool32 *", memory + header)))
        self.chain: Raw = ffi.cast("VkPhysicalDeviceFeatures2 *", self._structs[0][0])
        """Valid while this object lives."""
        vk.lib.vkGetPhysicalDeviceFeatures2(physical.raw, self.chain)

    def names(self) -> frozenset[str]:
        """The features that are set."""
        return frozenset(name for _, members, flags in self._structs for i, name in enumerate(members) if flags[i])

    def clear(self, names: Collection[str]) -> None:
        """Turn features off."""
        for _, members, flags in self._structs:
            for index, name in enumerate(members):
                if name in names:
                    flags[index] = 0
