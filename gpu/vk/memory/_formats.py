"""The image formats that both APIs lay out alike, by their GLSL names, and the formats of buffers."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._dtypes import DType
from ..._errors import ArgumentError
from ..._host import convert
from ..driver._api import vk

if TYPE_CHECKING:
    from ..driver._core import Core
    from ._storage import BufferRange

_NUMBERS = {
    "": ("UNORM", "u", (8, 16)),
    "_snorm": ("SNORM", "i", (8, 16)),
    "ui": ("UINT", "u", (8, 16, 32)),
    "i": ("SINT", "i", (8, 16, 32)),
    "f": ("SFLOAT", "f", (16, 32)),
}


@dataclass(frozen=True)
class Format:
    """An image format. `stored` names the one that shows the same bytes in memory order, with no sRGB decoding."""

    name: str
    vulkan_name: str
    dtype: DType
    channels: int
    stored: str

    @property
    def raw(self) -> int:
        """The VkFormat."""
        return int(getattr(vk, f"FORMAT_{self.vulkan_name}"))

    @property
    def is_depth(self) -> bool:
        return self.name.startswith("depth")

    @property
    def is_srgb(self) -> bool:
        return self.name.endswith("_srgb")

    @property
    def sampled_kind(self) -> str:
        """What a shader reads from it: "f", "i" or "u"."""
        return self.dtype.kind if self.vulkan_name.endswith("INT") else "f"

    @property
    def is_normalized(self) -> bool:
        """Whether it stores integers that a shader reads as floats from 0, or from -1, to 1."""
        return self.dtype.kind != "f" and self.sampled_kind == "f"

    @property
    def one(self) -> np.generic:
        """A channel that a shader reads as 1."""
        one: np.generic = self.dtype.type(np.iinfo(self.dtype).max if self.is_normalized else 1)
        return one

    def check_holds(self, values: NDArray[Any], what: str) -> None:
        """Raise if storing these values, as a shader would write them, would do more than round them."""
        if not self.is_normalized:
            convert(values, self.dtype)
            return
        least, rounding = -(self.dtype.kind == "i"), 0.5 / np.iinfo(self.dtype).max
        low, high = float(values.min()), float(values.max())
        if not least - rounding <= low <= high <= 1 + rounding:
            raise ArgumentError(
                f"{self.name} holds values from {least} to 1, and {what} has them from {low:g} to {high:g}: "
                "scale or clip them, or use a float format"
            )

    @property
    def aspect(self) -> int:
        return int(vk.IMAGE_ASPECT_DEPTH_BIT if self.is_depth else vk.IMAGE_ASPECT_COLOR_BIT)


@cache
def formats() -> dict[str, Format]:
    """Every accepted format, by name."""
    table = []
    for letters in ("r", "rg", "rgba"):
        for suffix, (number, kind, widths) in _NUMBERS.items():
            for bits in widths:
                name, layout = f"{letters}{bits}{suffix}", "".join(f"{letter}{bits}" for letter in letters.upper())
                table.append(Format(name, f"{layout}_{number}", np.dtype(f"{kind}{bits // 8}"), len(letters), name))
    byte = np.dtype("u1")
    table += [
        Format("rgba8_srgb", "R8G8B8A8_SRGB", byte, 4, "rgba8"),
        Format("bgra8", "B8G8R8A8_UNORM", byte, 4, "rgba8"),
        Format("bgra8_srgb", "B8G8R8A8_SRGB", byte, 4, "rgba8"),
        Format("depth16", "D16_UNORM", np.dtype("u2"), 1, "depth16"),
        Format("depth32f", "D32_SFLOAT", np.dtype("f4"), 1, "depth32f"),
    ]
    return {each.name: each for each in table}


def find_format(wanted: object) -> Format:
    """A format by name or VkFormat number, or an error that names the alternative."""
    table = formats()
    if isinstance(wanted, int):
        found = next((each for each in table.values() if each.raw == wanted), None)
        wanted = found.name if found else vk.ffi.typeof("VkFormat").elements.get(wanted, wanted)
    name = str(wanted)
    if name in table:
        return table[name]
    padded = re.sub(r"^(rgb|bgr)(?=\d)", r"\1a", name)
    if padded in table:
        raise ArgumentError(f"CUDA has no three-channel images, so {name!r} cannot be shared: use {padded!r}")
    nearest = "'depth32f'" if re.search("depth|stencil|_D[0-9]", name) else "'rgba8', 'rgba16f' or 'rgba32f'"
    raise ArgumentError(f"{name!r} is not a format that can be shared: try {nearest}. All: {', '.join(table)}")


def format_holding(dtype: DType, channels: int, *, integer: bool) -> Format:
    """The plain format whose texels are `channels` of `dtype`, read as integers or as floats. Three become four."""
    for each in formats().values():
        if (each.dtype, each.channels, each.sampled_kind != "f") == (dtype, channels + (channels == 3), integer):
            return each
    kind, usual = ("integer", "int32") if integer else ("colour", "uint8 or float32")
    raise ArgumentError(f"no {kind} format has {channels} channels of {dtype}: convert the data to {usual}")


def converting_format(dtype: DType, channels: int, kind: str) -> str | None:
    """The name of the VkFormat through which a shader reads numbers of `dtype` as "f", "i" or "u". None if none can.

    Integers of 8 and 16 bits become floats from 0 or -1 to 1.
    """
    if dtype.kind == kind and kind in "fiu" and dtype.itemsize <= 8:
        number = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}[kind]
    elif kind == "f" and dtype.kind in "iu" and dtype.itemsize <= 2:
        number = "UNORM" if dtype.kind == "u" else "SNORM"
    else:
        return None
    return "".join(f"{letter}{8 * dtype.itemsize}" for letter in "RGBA"[:channels]) + f"_{number}"


def texel_format(buffer: BufferRange, declared: str | None, kind: str, what: str) -> tuple[str, int]:
    """The name of the VkFormat of a texel buffer, and a texel's size. Unless it is `declared`, the rows give it."""
    dtype, row = buffer.dtype, math.prod(buffer.shape[1:][-1:])
    if declared is None:
        channels = row if row <= 4 else 1
        if name := converting_format(dtype, channels, kind):
            return name, channels * dtype.itemsize
        wanted = {"f": "floats, or integers of 8 or 16 bits", "i": "signed integers", "u": "unsigned integers"}[kind]
        raise ArgumentError(f"{what} holds {wanted}, unlike {buffer!r}")
    if (format := formats().get(declared)) is None:
        raise ArgumentError(f"{what} is declared {declared}, which this library has no format for")
    if format.dtype != dtype or (row if len(buffer.shape) > 1 else buffer.size) % format.channels:
        raise ArgumentError(
            f"{what} is declared {declared}, so it takes rows of {format.channels} {format.dtype}, unlike {buffer!r}"
        )
    return format.vulkan_name, format.channels * dtype.itemsize


def buffer_features(core: Core, format: int) -> int:
    """The VkFormatFeatureFlags of a VkFormat in a buffer."""
    return int(core.physical.format_properties(format).bufferFeatures)
