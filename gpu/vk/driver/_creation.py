"""Creating a VkDevice of our own: what to enable on it, and what to give up if the driver refuses."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..._errors import ArgumentError, DriverError, UnavailableError, VulkanError
from ..._lifetime import Record
from ._api import Raw, check, enumerate_all, new, vk
from ._core import handle_for
from ._features import LAUNCH_EXTENSIONS, Features, launch_obstacle, requirements_of
from ._physical import NV_LAUNCH, NVX_LAUNCH, Physical
from ._registry import holds, registry

_SWAPCHAIN = "VK_KHR_swapchain"

_ON_REQUEST_FEATURES = re.compile("[Rr]obust|^protected|CaptureReplay|MultiDevice")
"""Features that stay off unless they are named. They slow every shader down, or serve tools and device groups."""
_ON_REQUEST_EXTENSIONS = re.compile(
    "ray_|micromap|acceleration|mesh_shader|cluster|subpass|enqueue|tile_|tensors|data_graph|descriptor_heap|constant_"
    "|transform_feedback|shading_rate|density_map|geometry_shader|multiview|viewport_array|conservative|sample_mask"
    "|image_processing|abort|64bit_indexing|EXT_buffer_device_address"
)
"""Extensions that stay off unless they are named. They need stages, resources or state that this library lacks."""


def has_queue_to_present(physical: Physical, family: int) -> bool:
    """Whether our devices get a second queue in that family, on which a wait for the display holds up no other work."""
    query = vk.lib.vkGetPhysicalDeviceQueueFamilyProperties
    about = enumerate_all(query, "VkQueueFamilyProperties", physical.raw)[family]
    return bool(about.queueFlags & vk.QUEUE_GRAPHICS_BIT and about.queueCount > 1)


class Created(NamedTuple):
    raw: Raw
    extensions: list[str]
    features: frozenset[str]
    launch_obstacle: str | None


class Creation:
    """What a new device is to have. Raises, naming it, for anything asked for that the physical device lacks."""

    def __init__(
        self,
        physical: Physical,
        instance_extensions: Collection[str],
        *,
        launch_extension: bool,
        extensions: Sequence[str],
        features: Sequence[str],
    ) -> None:
        self._physical = physical
        self._given = {*physical.versions, *instance_extensions}
        self._features = set(features)
        self._obstacle = launch_obstacle(physical, launch_extension)
        needed = requirements_of(physical, launches=self._obstacle is None).extensions
        self._launching = [name for name in needed if name in LAUNCH_EXTENSIONS]
        self._required = [name for name in needed if name not in LAUNCH_EXTENSIONS]
        for name in (*extensions, *self._providers(features)):
            self._required += self._asked_for(name)
        self._optional = [each for name in self._useful() for each in self._with_needs(name) or ()]
        if missing := features and sorted(self._features - Features(physical, self._required).names()):
            raise UnavailableError(f"{physical.info.name} does not offer the feature {' or '.join(missing)}")

    def create(self, record: Record, families: Iterable[int]) -> Created:
        """Make the device, which `record` destroys."""
        counts = {family: 1 + has_queue_to_present(self._physical, family) for family in families}
        queues = [
            new("VkDeviceQueueCreateInfo", queueFamilyIndex=family, queueCount=count, pQueuePriorities=[1.0] * count)
            for family, count in counts.items()
        ]
        first: DriverError | None = None
        for optional, launching in self._attempts():
            try:
                created = self._attempt(record, queues, [*self._required, *launching, *optional])
            except DriverError as error:
                first = first or error
                # A lack of memory is retried only without the launch extensions. Other errors try every attempt.
                if launching or isinstance(error, VulkanError):
                    continue
                break
            return created if first is None else self._explain(created, first)
        assert first is not None
        raise first

    def _attempts(self) -> Iterator[tuple[list[str], list[str]]]:
        """The optional and the launch extensions to try, since some drivers offer ones that they then cannot start."""
        for optional in [self._optional, []] if self._optional else [[]]:
            if self._launching:
                yield optional, self._launching
            yield optional, []

    def _attempt(self, record: Record, queues: list[Raw], extensions: list[str]) -> Created:
        extensions = list(dict.fromkeys(extensions))
        features = Features(self._physical, extensions)
        features.clear(set(filter(_ON_REQUEST_FEATURES.search, features.names())) - self._features)
        info = new(
            "VkDeviceCreateInfo",
            pNext=features.chain,
            queueCreateInfoCount=len(queues),
            pQueueCreateInfos=queues,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=extensions,
        )
        out = handle_for(record, "VkDevice", vk.lib.vkDestroyDevice)
        if (result := vk.lib.vkCreateDevice(self._physical.raw, info, vk.NULL, out)) < 0:
            out[0] = vk.NULL  # a failed call may leave anything there
            check(result, "vkCreateDevice", record)
        return Created(out[0], extensions, features.names(), self._obstacle)

    def _explain(self, created: Created, error: DriverError) -> Created:
        """If a later attempt gave up a launch extension, keep the reason for whoever asks for a route in the queue."""
        if lost := [name for name in (NV_LAUNCH, NVX_LAUNCH) if name in {*self._launching} - {*created.extensions}]:
            return created._replace(launch_obstacle=f"with {' and '.join(lost)} enabled, {error}")
        return created

    def _useful(self) -> list[str]:
        """The extensions that a window or a shader may want, less those whose job core Vulkan does on this device."""
        tables, physical = registry(), self._physical
        core = {*physical.versions, *physical.shader_properties, *Features(physical, ()).names()}
        conditions = [*(each.ways for each in tables.capabilities.values()), *tables.spirv_extensions.values()]
        named = {name for ways in conditions if not holds(ways, core) for way in ways for name in way}
        offered = sorted({_SWAPCHAIN, *named} & physical.info.extensions)
        return [name for name in offered if not _ON_REQUEST_EXTENSIONS.search(name)]

    def _providers(self, features: Iterable[str]) -> Iterator[str]:
        """The extensions that bring those features."""
        for feature in features:
            sources = [name for each in registry().feature_structs if feature in each.members for name in each.sources]
            if not sources:
                raise ArgumentError(f"{feature!r} is not a Vulkan feature: name a struct's member, as 'shaderInt64'")
            if self._given.isdisjoint(sources):
                yield from sorted(self._physical.info.extensions.intersection(sources))[:1]

    def _asked_for(self, extension: str) -> list[str]:
        name = self._physical.info.name
        if extension not in self._physical.info.extensions:
            raise UnavailableError(f"{name} does not offer the extension {extension}")
        if extension in (NV_LAUNCH, NVX_LAUNCH) and self._obstacle:
            raise UnavailableError(f"{extension} cannot be enabled: {self._obstacle}")
        if (found := self._with_needs(extension)) is None:
            needs = ", or ".join(map(" and ".join, registry().extension_needs[extension]))
            raise UnavailableError(f"{extension} cannot be enabled on {name}, since it needs {needs}")
        return found

    def _with_needs(self, name: str) -> list[str] | None:
        """The extensions that one depends on, followed by itself. None if the device lacks any of them."""
        if name in self._given:
            return []
        if name in self._physical.info.extensions:
            for way in registry().extension_needs.get(name, [[]]):
                found = [self._with_needs(each) for each in way]
                if None not in found:
                    return [*(each for names in found for each in names or ()), name]
        return None
