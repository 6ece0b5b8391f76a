"""A VkImage with its views and samplers. Images stay in layout GENERAL while we use them."""

from __future__ import annotations

from dataclasses import InitVar, dataclass
from typing import Any

from ..._dtypes import whole_number
from ..._errors import ArgumentError, UnsupportedError
from ..._lifetime import Record
from ..driver._api import Raw, chain, new, vk
from ..driver._core import Core
from ._allocation import Memory, Placement, allocate
from ._formats import Format, formats
from ._sampler import Sampling

_FORMAT_NOT_SUPPORTED = -11
_USES = {
    "SAMPLED": "SAMPLED_IMAGE",
    "STORAGE": "STORAGE_IMAGE",
    "COLOR_ATTACHMENT": "COLOR_ATTACHMENT",
    "DEPTH_STENCIL_ATTACHMENT": "DEPTH_STENCIL_ATTACHMENT",
    "TRANSFER_SRC": "TRANSFER_SRC",
    "TRANSFER_DST": "TRANSFER_DST",
}
"""Each usage bit, and the format feature that allows it."""


@dataclass(frozen=True)
class ImageSpec:
    """An image's geometry. `depth` makes it 3D and `layers` layered; a cube has six layers for each of its cubes."""

    format: Format
    width: int
    height: int
    depth: int | None = None
    layers: int | None = None
    levels: int = 1
    cube: bool = False
    multisampled: InitVar[int] = 1
    samples = 1
    """Not a dataclass field: the fields go into export descriptions, and a multisampled image is never exported."""

    def __post_init__(self, multisampled: int) -> None:
        object.__setattr__(self, "samples", multisampled)
        if self.cube and self.layers is None:
            object.__setattr__(self, "layers", 6)
        for name in ("width", "height", "depth", "layers", "levels", "samples"):
            if (value := getattr(self, name)) is not None or name not in ("depth", "layers"):
                object.__setattr__(self, name, whole_number(value, name, 1, 1 << 30))
        if self.depth and (self.layers or self.format.is_depth):
            raise ArgumentError("a 3D image cannot be layered, a cube or a depth attachment")
        if self.cube and (self.width != self.height or (self.layers or 0) % 6):
            raise ArgumentError("a cube's faces are square, and its layers a multiple of 6")
        if self.samples & self.samples - 1 or (self.samples > 1 and (self.depth or self.cube or self.levels > 1)):
            raise ArgumentError("samples is a power of two, and is 1 for a 3D image, a cube or one with mip levels")
        most = max(self.extent(0)).bit_length()
        if self.levels > most:
            raise ArgumentError(f"an image of {self.extent(0)} has at most {most} mip levels, not {self.levels}")

    @property
    def shareable_levels(self) -> int:
        """The number of mip levels to allocate.

        NVIDIA's Vulkan spaces layers as if each had a complete mip chain, and CUDA does not. So a layered image with
        mip levels gets a complete chain, for which the two agree.
        """
        return max(self.extent(0)).bit_length() if self.layers and self.levels > 1 else self.levels

    def extent(self, level: int) -> tuple[int, int, int]:
        """Width, height and depth of a mip level."""
        return self.width >> level or 1, self.height >> level or 1, (self.depth or 1) >> level or 1


class NativeImage:
    """A VkImage, ours or a renderer's. Whoever makes one owns `record`, which also destroys the views."""

    def __init__(self, core: Core, record: Record, raw: Raw, spec: ImageSpec, usage: int, flags: int) -> None:
        self.core = core
        self.record = record
        self.raw = raw
        self.spec = spec
        self.levels = spec.levels
        """The mip levels that the VkImage has, which may be more than its users see."""
        self.usage = usage
        self.flags = flags
        self.memory: Memory | None = None
        self._made: dict[object, Raw] = {}

    def allows(self, use: str) -> bool:
        """Whether it was created with that usage bit."""
        return bool(self.usage & getattr(vk, f"IMAGE_USAGE_{use}_BIT"))

    def view(self, view_type: str, format: Format, part: tuple[int, int, int, int], use: str) -> Raw:
        """A cached view of (level, levels, layer, layers) for one use."""
        if format != self.spec.format and not self.flags & vk.IMAGE_CREATE_MUTABLE_FORMAT_BIT:
            raise ArgumentError(f"{self.record} needs VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT to be seen as {format.name}")
        if view_type == "CUBE_ARRAY":
            self.core.require("imageCubeArray", "an array of cubes")
        return self._cached(
            "ImageView",
            (view_type, format.name, part, use),
            pNext=new("VkImageViewUsageCreateInfo", usage=getattr(vk, f"IMAGE_USAGE_{use}_BIT")),
            image=self.raw,
            viewType=getattr(vk, f"IMAGE_VIEW_TYPE_{view_type}"),
            format=format.raw,
            subresourceRange=(format.aspect, *part),
        )

    def sampler(self, sampling: Sampling) -> Raw:
        """A cached sampler."""
        return self._cached("Sampler", sampling, **sampling.fields(integer=self.spec.format.sampled_kind != "f"))

    def _cached(self, noun: str, key: object, **fields: Any) -> Raw:
        with self.core.lock:
            if key not in self._made:
                self._made[key] = self.core.create(self.record, noun, new(f"Vk{noun}CreateInfo", **fields))
            return self._made[key]


def format_features(core: Core, format: Format) -> int:
    """The VkFormatFeatureFlags for optimal tiling."""
    return int(core.physical.format_properties(format.raw).optimalTilingFeatures)


def create_image(
    core: Core, spec: ImageSpec, placement: Placement, label: str | None, made_with: tuple[int, int] | None = None
) -> NativeImage:
    """Make an image with memory of its own, in layout UNDEFINED. An import gives its exporter's usage and flags."""
    format = spec.format
    usage, flags = _widest_use(core, spec)
    if made_with is not None:
        if (
            made_with[0] & ~usage
            or made_with[1] & ~(flags | vk.IMAGE_CREATE_MUTABLE_FORMAT_BIT)
            or spec.cube > made_with[1]
        ):
            raise ArgumentError(f"usage and flags of {made_with} do not fit this image, which allows {(usage, flags)}")
        usage, flags = made_with
    kind = vk.IMAGE_TYPE_3D if spec.depth else vk.IMAGE_TYPE_2D
    types = placement.handle_types(core)
    _check_supported(core, spec, types, format=format.raw, type=kind, usage=usage, flags=flags)
    info = new(
        "VkImageCreateInfo",
        pNext=new("VkExternalMemoryImageCreateInfo", handleTypes=types) if types else None,
        flags=flags,
        imageType=kind,
        format=format.raw,
        extent=spec.extent(0),
        mipLevels=spec.shareable_levels,
        arrayLayers=spec.layers or 1,
        samples=spec.samples,
        usage=usage,
        **core.sharing,
    )
    with core.child("VkImage", label) as record:
        image = NativeImage(core, record, core.create(record, "Image", info), spec, usage, flags)
        image.levels = spec.shareable_levels
        core.name_object(image.raw, vk.OBJECT_TYPE_IMAGE, label)
        needed = new("VkMemoryRequirements")
        core.fn.vkGetImageMemoryRequirements(core.raw, image.raw, needed)
        image.memory = allocate(core, record, placement, needed, image=image.raw)
        core.call("vkBindImageMemory", image.raw, image.memory.raw, 0, subject=record)
        core.raise_messages()
        return image


def _widest_use(core: Core, spec: ImageSpec) -> tuple[int, int]:
    """The usage and flags for every use that the format allows. sRGB and BGRA are stored to through an RGBA view."""
    format, stored = spec.format, formats()[spec.format.stored]
    features = format_features(core, format) | format_features(core, stored) & vk.FORMAT_FEATURE_STORAGE_IMAGE_BIT
    allowed = [use for use, feature in _USES.items() if features & getattr(vk, f"FORMAT_FEATURE_{feature}_BIT")]
    allowed = [use for use in allowed if use != "STORAGE" or spec.samples == 1]
    usage = sum(getattr(vk, f"IMAGE_USAGE_{use}_BIT") for use in allowed if not (spec.depth and "ATTACHMENT" in use))
    flags = vk.IMAGE_CREATE_CUBE_COMPATIBLE_BIT * spec.cube
    return usage, flags | (vk.IMAGE_CREATE_MUTABLE_FORMAT_BIT | vk.IMAGE_CREATE_EXTENDED_USAGE_BIT) * (stored != format)


def _check_supported(core: Core, spec: ImageSpec, handle_types: int, **fields: int) -> None:
    external = new("VkPhysicalDeviceExternalImageFormatInfo", handleType=handle_types) if handle_types else None
    sharing = new("VkExternalImageFormatProperties")
    answer = new("VkImageFormatProperties2", pNext=sharing)
    query = chain(new("VkPhysicalDeviceImageFormatInfo2", **fields), external)
    result = _FORMAT_NOT_SUPPORTED
    if fields["usage"]:
        result = vk.lib.vkGetPhysicalDeviceImageFormatProperties2(core.physical.raw, query, answer)
    if result == _FORMAT_NOT_SUPPORTED or (external and not sharing.externalMemoryProperties.externalMemoryFeatures):
        raise UnsupportedError(f"{core.physical.info.name} has no such image in {spec.format.name}: try 'rgba32f'")
    core.check(result, "vkGetPhysicalDeviceImageFormatProperties2")
    limits = answer.imageFormatProperties
    if not limits.sampleCounts & spec.samples:
        counts = [1 << bit for bit in range(7) if limits.sampleCounts >> bit & 1]
        raise UnsupportedError(f"samples must be one of {counts} for {spec.format.name} on this device")
    most = (limits.maxExtent.width, limits.maxExtent.height, limits.maxExtent.depth, limits.maxArrayLayers)
    wanted = (*spec.extent(0), spec.layers or 1)
    if any(size > limit for size, limit in zip(wanted, most, strict=True)):
        raise ArgumentError(f"width, height, depth and layers of {wanted} are above this device's {most}")
