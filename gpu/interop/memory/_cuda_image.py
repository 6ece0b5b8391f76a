"""CUDA's view of a bridge's image."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeAlias

from ..._errors import ArgumentError, UnsupportedError
from ...vk.memory._image_part import ImagePart
from ...vk.memory._native_image import NativeImage
from ...vk.memory._sampler import Sampling
from ..order._far_side import FarSide

if TYPE_CHECKING:
    from ...cuda._image import MipmappedArray

Launcher: TypeAlias = Callable[[int, int], None]
"""Enqueues a copy, given the tensor's address and the stream."""

_ARRAY_FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 0x10, "f4": 0x20}
_LAYERED, _SURFACE, _CUBE, _COLOUR_ATTACHMENT = 0x1, 0x2, 0x4, 0x20


class CudaImage:
    """What an image and its views have on the far side. That is nothing until `map` is called."""

    def __init__(self, side: FarSide) -> None:
        self._side = side
        self.array: MipmappedArray | None = None
        self.copies: dict[object, Launcher] = {}
        """The kernels that have copied between its surface and tensors, by level and layout."""

    def map(self, native: NativeImage, handle: int | None, offset: int, parts: ExitStack) -> MipmappedArray:
        """Import the image's memory, through `handle` if given. `parts` closes what this makes."""
        assert native.memory is not None
        imported = parts.enter_context(self._side.cuda().import_memory(native.memory, handle))
        self.array = parts.enter_context(imported._map_image(offset=offset, **_describe(native)))
        return self.array

    def array_for(self, part: ImagePart) -> MipmappedArray:
        """Raises unless CUDA can use that part."""
        if self.array is None:
            where = "the cpu route has no CUDA objects" if self._side.on_host else "CUDA cannot see it"
            raise UnsupportedError(f"kernels cannot use {part!r} here, since {where}: copy it to a buffer")
        if not part.has_all_layers:
            raise ArgumentError("CUDA takes a whole layered image, not a layer(): pass the layer's index beside it")
        return self.array

    def handle(self, part: ImagePart, sampling: Sampling | None) -> int:
        """A texture object, or with no `sampling` a surface object."""
        array = self.array_for(part)
        part.require("STORAGE" if sampling is None else "SAMPLED")
        if sampling is None:
            return array.surface(part.level)
        return array.texture(
            linear=sampling.linear,
            address=sampling.address,  # type: ignore[arg-type]
            normalized_read=part.format.sampled_kind == "f",
            srgb=part.format.is_srgb,
            levels=(part.level, part.levels),
        )


def _describe(native: NativeImage) -> dict[str, int]:
    """The image as CUDA_ARRAY3D_DESCRIPTOR must give it."""
    spec, dtype = native.spec, native.spec.format.dtype
    layered = spec.layers is not None and not (spec.cube and spec.layers == 6)
    flags = _LAYERED * layered | _CUBE * spec.cube | _SURFACE * native.allows("STORAGE")
    return {
        "width": spec.width,
        "height": spec.height,
        "depth": spec.depth or spec.layers or 0,
        "format": _ARRAY_FORMATS[f"{dtype.kind}{dtype.itemsize}"],
        "channels": spec.format.channels,
        "flags": flags | _COLOUR_ATTACHMENT * native.allows("COLOR_ATTACHMENT"),
        "levels": native.levels,
    }
