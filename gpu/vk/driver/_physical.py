"""What a physical device offers, and choosing one."""

from __future__ import annotations

from dataclasses import dataclass, field
from uuid import UUID

from ..._errors import ArgumentError, UnavailableError, VulkanError, show
from ._api import Raw, chain, enumerate_all, new, text, vk
from ._instance import API_1_2, API_1_3, instance

NV_LAUNCH = "VK_NV_cuda_kernel_launch"
NVX_LAUNCH = "VK_NVX_binary_import"

_KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "cpu"}
_PREFERENCE = ("discrete", "integrated", "virtual", "cpu", "other")


@dataclass(frozen=True)
class DeviceInfo:
    """A physical device.

    Attributes:
        name: What its driver calls it.
        kind: "discrete", "integrated", "virtual", "cpu" or "other".
        uuid: Its identity, which is the same in CUDA.
        driver: The driver's name and version.
        driver_uuid: The identity of that driver.
        api_version: The major and minor version of Vulkan that it offers.
        extensions: The device extensions that it offers.
    """

    name: str
    kind: str
    uuid: UUID
    driver: str
    driver_uuid: UUID
    api_version: tuple[int, int]
    extensions: frozenset[str] = field(repr=False)


class Physical:
    """A VkPhysicalDevice with its properties read once."""

    def __init__(self, raw: Raw) -> None:
        lib = vk.lib
        self.raw = raw
        listed = enumerate_all(lib.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", raw, vk.NULL)
        extensions = frozenset(text(each.extensionName) for each in listed)
        self._properties = properties = new("VkPhysicalDeviceProperties")  # kept because `limits` points into it
        lib.vkGetPhysicalDeviceProperties(raw, properties)
        self.api_version: int = min(properties.apiVersion, API_1_3)
        self.versions = frozenset(f"VK_VERSION_1_{minor}" for minor in range((self.api_version >> 12 & 0x3FF) + 1))
        self.limits: Raw = properties.limits

        core = new("VkPhysicalDeviceVulkan11Properties")
        driver = new("VkPhysicalDeviceVulkan12Properties")
        launch = new("VkPhysicalDeviceCudaKernelLaunchPropertiesNV") if NV_LAUNCH in extensions else None
        if self.api_version >= API_1_2:
            lib.vkGetPhysicalDeviceProperties2(raw, chain(new("VkPhysicalDeviceProperties2"), core, driver, launch))
        self.shader_properties = _shader_properties(core, driver)
        """The names of the properties that the registry's rules for SPIR-V ask about, such as subgroup operations."""
        self.subgroup_stages: int = core.subgroupSupportedStages
        self.max_allocation: int = core.maxMemoryAllocationSize
        self.cuda_target: int | None = launch and launch.computeCapabilityMajor * 10 + launch.computeCapabilityMinor
        self.info = DeviceInfo(
            name=text(properties.deviceName),
            kind=_KINDS.get(properties.deviceType, "other"),
            uuid=UUID(bytes=bytes(core.deviceUUID)),
            driver=f"{text(driver.driverName)} {text(driver.driverInfo)}",
            driver_uuid=UUID(bytes=bytes(core.driverUUID)),
            api_version=(properties.apiVersion >> 22 & 0x7F, properties.apiVersion >> 12 & 0x3FF),
            extensions=extensions,
        )

        families = enumerate_all(lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", raw)
        self.family_flags: list[int] = [family.queueFlags for family in families]
        self.timestamp_bits: list[int] = [family.timestampValidBits for family in families]
        memory = new("VkPhysicalDeviceMemoryProperties")
        lib.vkGetPhysicalDeviceMemoryProperties(raw, memory)
        self.memory_flags: list[int] = [memory.memoryTypes[i].propertyFlags for i in range(memory.memoryTypeCount)]
        self._formats: dict[int, Raw] = {}

    def format_properties(self, format: int) -> Raw:
        """The VkFormatProperties of a VkFormat."""
        if format not in self._formats:
            properties = new("VkFormatProperties")
            vk.lib.vkGetPhysicalDeviceFormatProperties(self.raw, format, properties)
            self._formats[format] = properties
        return self._formats[format]

    def family(self, having: int, lacking: int = 0) -> int | None:
        """The first queue family with all of some flags and none of others."""
        fits = (i for i, flags in enumerate(self.family_flags) if flags & having == having and not flags & lacking)
        return next(fits, None)


def devices() -> list[DeviceInfo]:
    """List the Vulkan devices. Empty where there is no loader or no driver."""
    try:
        return [physical.info for physical in _all(validate=False)]
    except UnavailableError:
        return []


def choose(selector: int | str | UUID | None, validate: bool) -> Physical:
    """Find a device by index, UUID or part of its name; with None, the most capable."""
    found = _all(validate)
    listing = ", ".join(f"{i}: {each.info.name} ({each.info.uuid})" for i, each in enumerate(found)) or "none"
    if selector is None:
        matches = sorted(found, key=lambda each: (each.api_version < API_1_2, _PREFERENCE.index(each.info.kind)))
    elif isinstance(selector, int) and not isinstance(selector, bool):
        if not 0 <= selector < len(found):
            raise ArgumentError(f"there is no Vulkan device {selector}; the {len(found)} here are {listing}")
        matches = [found[selector]]
    elif isinstance(selector, str | UUID):
        uuid = as_uuid(selector)
        matches = [each for each in found if each.info.uuid == uuid or str(selector).lower() in each.info.name.lower()]
    else:
        raise ArgumentError(f"a device is chosen by index, UUID or name, not by {show(selector)}")
    if not matches:
        wanted = "" if selector is None else f" that matches {str(selector)!r}"
        raise UnavailableError(f"Vulkan sees no device{wanted}; it sees: {listing}")
    return matches[0]


def as_uuid(value: str | UUID) -> UUID | None:
    """Read a UUID, also as nvidia-smi prints it. None if it is not one."""
    try:
        return UUID(str(value).removeprefix("GPU-").removeprefix("MIG-"))
    except ValueError:
        return None


def _shader_properties(vulkan_1_1: Raw, vulkan_1_2: Raw) -> frozenset[str]:
    bits = vk.ffi.typeof("VkSubgroupFeatureFlagBits").relements
    operations = (name for name, bit in bits.items() if vulkan_1_1.subgroupSupportedOperations & bit == bit)
    flags = (name for name in dir(vulkan_1_2) if name.startswith("shader") and getattr(vulkan_1_2, name))
    return frozenset((*operations, *flags))


def _all(validate: bool) -> list[Physical]:
    try:
        handles = enumerate_all(vk.lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance(validate).raw)
    except VulkanError as error:
        raise UnavailableError(f"no Vulkan driver found a device ({error}); `vkcuda doctor` says why") from None
    return [Physical(raw) for raw in handles]
