"""Some mip levels and layers of a VkImage, as steps and descriptors need them."""

from __future__ import annotations

from dataclasses import dataclass

from ..._dtypes import one_of
from ..._errors import ArgumentError
from ..driver._api import Raw, new, vk
from ..driver._features import VIEW_HANDLES
from ._formats import Format, formats
from ._native_image import NativeImage, format_features
from ._sampler import Sampling


@dataclass(frozen=True)
class ImagePart:
    """`levels` mip levels from `level`, of `layers` layers from `layer`. With no `layers`, it is not layered."""

    native: NativeImage
    levels: int
    layers: int | None
    level: int = 0
    layer: int = 0

    def __repr__(self) -> str:
        label = self.native.record.label
        return f"<Image {f'{label!r} ' if label else ''}{self.format.name}{list(self.shape[:-1])}>"

    @property
    def format(self) -> Format:
        return self.native.spec.format

    @property
    def shape(self) -> tuple[int, ...]:
        width, height, depth = self.extent
        leading = depth if self.native.spec.depth else self.layers
        return (leading, height, width, self.format.channels) if leading else (height, width, self.format.channels)

    @property
    def has_all_layers(self) -> bool:
        return self.layers == self.native.spec.layers

    @property
    def extent(self) -> tuple[int, int, int]:
        return self.native.spec.extent(self.level)

    @property
    def view_type(self) -> str:
        if self.layers is None:
            return "3D" if self.native.spec.depth else "2D"
        if self.native.spec.cube:
            return "CUBE" if self.layers == 6 else "CUBE_ARRAY"
        return "2D_ARRAY"

    def span(self, *, all_levels: bool = False) -> tuple[int, int, int, int]:
        """The first level and their number, and the same of the layers. It has one level, unless `all_levels`."""
        return self.level, self.levels if all_levels else 1, self.layer, self.layers or 1

    def subresource(self) -> tuple[int, int, int, int]:
        """VkImageSubresourceLayers, for a copy or a blit."""
        if self.native.spec.samples > 1:
            raise ArgumentError(f"{self!r} is multisampled, so it cannot be copied: draw with resolve=, and use that")
        return self.format.aspect, self.level, self.layer, self.layers or 1

    def overlaps(self, other: ImagePart, *, all_levels: bool = False) -> bool:
        level, levels, layer, layers = self.span(all_levels=all_levels)
        shares_layers = layer < other.layer + (other.layers or 1) and other.layer < layer + layers
        return self.native.raw == other.native.raw and level <= other.level < level + levels and shares_layers

    @property
    def can_filter(self) -> bool:
        return self.has_feature("SAMPLED_IMAGE_FILTER_LINEAR")

    def is_linear(self, filter: str | None, *, compares: bool = False) -> bool:
        one_of(filter, (None, "linear", "nearest"), "filter")
        possible = compares or self.can_filter
        if filter == "linear" and not possible:
            raise ArgumentError(f"{self.format.name} cannot be filtered linearly: use filter='nearest'")
        return possible and filter != "nearest"

    def has_feature(self, feature: str) -> bool:
        features = format_features(self.native.core, self.format)
        return bool(features & getattr(vk, f"FORMAT_FEATURE_{feature}_BIT"))

    def require(self, use: str) -> None:
        if not self.native.allows(use):
            raise ArgumentError(f"{self!r} lacks VK_IMAGE_USAGE_{use}_BIT: its kind or format does not allow that use")

    def shader_view(self, view_type: str, use: str, format: Format | None = None) -> Raw:
        self.require(use)
        own = self.format
        format = format or (formats()[own.stored] if use == "STORAGE" else own)
        return self.native.view(view_type, format, self.span(all_levels=use == "SAMPLED"), use)

    def attachment_view(self) -> Raw:
        format = self.format
        use = "DEPTH_STENCIL_ATTACHMENT" if format.is_depth else "COLOR_ATTACHMENT"
        self.require(use)
        return self.native.view("2D_ARRAY" if self.layers else "2D", format, self.span(), use)

    def kernel_handle(self, sampling: Sampling | None) -> int:
        """The surface or texture object for an in-queue kernel. Like CUDA's own, it shows channels in memory order."""
        core = self.native.core
        core.require(VIEW_HANDLES, "an image in an in-queue kernel")
        if sampling is None:
            view = self.shader_view("2D_ARRAY" if self.layers else self.view_type, "STORAGE")
            fields = {"descriptorType": vk.DESCRIPTOR_TYPE_STORAGE_IMAGE}
        else:
            view = self.shader_view(self.view_type, "SAMPLED", formats()[self.format.name.replace("bgra", "rgba")])
            sampler = self.native.sampler(sampling)
            fields = {"descriptorType": vk.DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, "sampler": sampler}
        return int(core.fn.vkGetImageViewHandleNVX(core.raw, new("VkImageViewHandleInfoNVX", imageView=view, **fields)))
