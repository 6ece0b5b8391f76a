"""The public faces of images and textures."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from ..._array import Operand
from ..._dtypes import DType, one_of, whole_number
from ..._errors import ArgumentError, show
from ..._lifetime import holding
from ..driver._api import to_int
from ._image_part import ImagePart
from ._sampler import ADDRESS_MODES, COMPARISONS, Sampling


class ImageRange(Operand):
    """Some mip levels and layers of an image. Whatever needs a single level takes the first of them."""

    _part: ImagePart

    @property
    def format(self) -> str:
        """The format's name, such as "rgba8"."""
        return self._part.format.name

    @property
    def dtype(self) -> DType:
        """The type of one channel."""
        return self._part.format.dtype

    @property
    def width(self) -> int:
        """Texels across."""
        return self._part.extent[0]

    @property
    def height(self) -> int:
        """Texels down."""
        return self._part.extent[1]

    @property
    def levels(self) -> int:
        """The number of mip levels."""
        return self._part.levels

    @property
    def samples(self) -> int:
        """The samples in each texel: 1, unless it is multisampled."""
        return self._part.native.spec.samples

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, channels), after the depth or the number of layers where there is one."""
        return self._part.shape

    @property
    def handle(self) -> int:
        """The VkImage."""
        self._check_open()
        return to_int(self._part.native.raw)

    def view_handle(self, use: str = "sampled") -> int:
        """A VkImageView of this part, for "sampled", "storage" or "attachment" use. It lives as long as the image."""
        with holding(self):
            if use == "attachment":
                return to_int(self._part.attachment_view())
            if use not in ("sampled", "storage"):
                raise ArgumentError(f"use must be 'sampled', 'storage' or 'attachment', not {show(use)}")
            return to_int(self._part.shader_view(self._part.view_type, use.upper()))

    def level(self, index: int) -> Self:
        """One mip level."""
        level = self._part.level + whole_number(index, "the mip level", 0, self.levels - 1)
        return self._view(_part=replace(self._part, level=level, levels=1))

    def layer(self, index: int) -> Self:
        """One layer, or one face of a cube, as a plain 2D image."""
        if self._part.layers is None:
            raise ArgumentError(f"{self._name()} has no layers")
        layer = whole_number(index, "the layer", 0, self._part.layers - 1)
        return self._view(_part=replace(self._part, layer=layer, layers=None))

    def texture(self, *, filter: str | None = None, address: str = "clamp", compare: str | None = None) -> Texture:
        """This image with a sampler, at normalized coordinates, for a shader's sampler or a kernel's texture object.

        Args:
            filter: "linear", which is the default where the format allows it, or "nearest".
            address: What lies beyond the edges: "clamp", "repeat", "mirror" or "border".
            compare: A comparison, such as "less_equal", which makes a depth image a shadow sampler.
        """
        self._check_open()
        one_of(address, ADDRESS_MODES, "address")
        one_of(compare, (None, *COMPARISONS), "compare")
        if compare and not self._part.format.is_depth:
            raise ArgumentError(f"compare= is for depth images, unlike {self!r}")
        return Texture(self, Sampling(self._part.is_linear(filter, compares=bool(compare)), address, compare))

    def _details(self) -> str:
        return f"{self.format}{list(self.shape[:-1])}"


class Texture(Operand):
    """An image and the way to sample it. Made by `Image.texture`."""

    def __init__(self, image: ImageRange, sampling: Sampling) -> None:
        self._base = self._image = image
        self._record = image._record
        self._sampling = sampling

    def _details(self) -> str:
        return f"{self._image._details()}, {self._sampling}"


def image_of(operand: ImageRange | Texture) -> ImageRange:
    """The image of a texture. An image is its own."""
    return operand._image if isinstance(operand, Texture) else operand


def part_of(operand: ImageRange | Texture) -> ImagePart:
    """What an image or a texture shows of its VkImage."""
    return operand._image._part if isinstance(operand, Texture) else operand._part


def sampling_of(texture: Texture) -> Sampling:
    """How a texture is sampled."""
    return texture._sampling
