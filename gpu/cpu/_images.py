"""Images as the cpu route's kernels see them: texels in the host's memory."""

from __future__ import annotations

from typing import NamedTuple

from .._dtypes import DType
from . import _abi

_SHAPES = ("line", "plane", "volume", "lines", "planes", "cube", "cubes")
_ADDRESS_MODES = ("repeat", "clamp", "mirror", "border")


class HostImage(NamedTuple):
    """A surface, or with `sampling` a texture, for one launch."""

    handle: int
    """The value that the kernel was given for it."""
    address: int
    """Of its levels, one after another, each with all its layers and nothing between rows."""
    shape: str
    """One of `_SHAPES`."""
    extent: tuple[int, int, int]
    layers: int
    levels: int
    channels: int
    dtype: DType
    normalized: bool = False
    """Whether a texture reads its integers as floats."""
    srgb: bool = False
    sampling: tuple[bool, str] | None = None
    """Whether it is filtered linearly, and its address mode."""

    def for_runtime(self) -> _abi.Image:
        """The same as a struct."""
        linear, address = self.sampling or (False, "clamp")
        layout = (*self.extent, self.layers, self.levels, self.channels, self.dtype.itemsize, ord(self.dtype.kind))
        reading = (self.sampling is not None, self.normalized, self.srgb, linear, _ADDRESS_MODES.index(address))
        return _abi.Image(self.handle, self.address, _SHAPES.index(self.shape), *layout, *reading)
