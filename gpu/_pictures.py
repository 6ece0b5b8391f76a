"""Arrays as pictures: which axis is which, and which values are black and white."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType, one_of
from ._errors import ArgumentError, show

Layout: TypeAlias = Literal["hwc", "chw"]
"""The order of a picture's axes: height × width × channels, or channels × height × width."""

SHOWN_CHANNELS = (1, 3, 4)
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class Axes(NamedTuple):
    """The sizes of `count` pictures, one after another. Those that are `planar` have their channels first."""

    count: int  # type: ignore[assignment]
    height: int
    width: int
    channels: int
    planar: bool = False

    @classmethod
    def of(cls, shape: tuple[int, ...], planar: bool = False) -> Axes:
        """Read a shape of two to four axes."""
        if len(shape) == 2:
            return cls(1, *shape, 1)
        count, first, second, third = (1, *shape)[-4:]
        return cls(count, second, third, first, first > 1) if planar else cls(count, first, second, third)

    @property
    def strides(self) -> tuple[int, int, int, int]:
        """The elements from one picture, row, column and channel to the next."""
        _, height, width, channels, planar = self
        within = (width, 1, height * width) if planar else (width * channels, channels, 1)
        return height * width * channels, *within

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns in which several pictures are shown side by side."""
        columns = math.isqrt(self.count - 1) + 1
        return -(-self.count // columns), columns

    def interleave(self, array: NDArray[Any]) -> NDArray[Any]:
        """An array of these pictures as count × height × width × channels."""
        count, height, width, channels, planar = self
        if planar:
            return np.moveaxis(array.reshape(count, channels, height, width), 1, -1)
        return array.reshape(count, height, width, channels)


def readings(shape: tuple[int, ...], layout: Layout | None) -> list[Axes]:
    """The ways to read a shape that `layout` allows, with channels last before channels first."""
    one_of(layout, (None, "hwc", "chw"), "layout")
    if not 2 <= len(shape) <= 4 or 0 in shape:
        return []
    return list(dict.fromkeys(Axes.of(shape, each == "chw") for each in ("hwc", "chw") if layout in (None, each)))


def only_reading(found: list[Axes], shape: tuple[int, ...], wanted: str) -> Axes:
    """The one of `found`. `wanted` says what would have fitted."""
    if len(found) > 1:
        raise ArgumentError(f"the channels of shape {shape} could be first or last: give layout='chw' or layout='hwc'")
    if not found:
        raise ArgumentError(f"data of shape {shape} does not fit: {wanted}")
    return found[0]


def find_axes(shape: tuple[int, ...], layout: Layout | None, channels: tuple[int, ...] = SHOWN_CHANNELS) -> Axes:
    """Read the shape of a picture, or a batch of them, that has one of those numbers of channels."""
    forms = {None: "H×W, H×W×C or C×H×W", "hwc": "H×W or H×W×C", "chw": "H×W or C×H×W"}
    found = [axes for axes in readings(shape, layout) if axes.channels in channels]
    counts = f"{', '.join(map(str, channels[:-1]))} or {channels[-1]}"
    return only_reading(found, shape, f"a picture is {forms[layout]}, with {counts} channels, or a batch of those")


def find_limits(dtype: DType, limits: Any) -> tuple[float, float]:
    """The values that are shown as black and as white."""
    if dtype.kind not in "biu" and dtype.name not in _FLOATS:
        raise ArgumentError(f"a picture holds integers, booleans or floats of 16 bits or more, not {dtype}")
    if limits is None:
        if dtype.kind in "iu" and dtype.itemsize > 2:
            raise ArgumentError(f"say which values of {dtype} are black and white, as in limits=(0, 255)")
        return 0.0, float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0
    try:
        black, white = map(float, limits)
    except (TypeError, ValueError, OverflowError):
        black = white = math.nan
    if not (1e-35 < abs(white - black) < 1e38 and abs(black) < 1e38):
        raise ArgumentError(f"limits are two different, finite numbers, for black and for white, not {show(limits)}")
    return black, white


def to_rgba(array: NDArray[Any], axes: Axes, limits: Any, *, alpha: bool = False, bits: int = 8) -> NDArray[Any]:
    """One RGBA picture of 8 or 16 `bits`, with a batch in a grid. It is opaque unless `alpha`, and NaN is black."""
    black, white = find_limits(array.dtype, limits)
    values, dtype = axes.interleave(array), np.dtype(f"u{bits // 8}")
    colours = _to_levels(values[..., :3], black, white, dtype)
    (rows, columns), (count, height, width, channels, _) = axes.grid, axes
    tiles = np.zeros((rows * columns, height, width, 4), dtype)
    tiles[:count, ..., : 2 if channels == 2 else 3], tiles[..., 3] = colours, np.iinfo(dtype).max
    if alpha and channels == 4 and not (array.dtype.kind in "iu" and array.dtype.itemsize > 2):
        tiles[:count, ..., 3] = _to_levels(values[..., 3], *find_limits(array.dtype, None), dtype)
    return tiles.reshape(rows, columns, height, width, 4).swapaxes(1, 2).reshape(rows * height, columns * width, 4)


def _to_levels(values: NDArray[Any], black: float, white: float, dtype: DType) -> NDArray[Any]:
    most = np.iinfo(dtype).max
    if values.dtype == dtype and (black, white) == (0, most):
        return values
    exact = np.promote_types(values.dtype, np.float32)  # which is float64 for what float32 would round
    with np.errstate(all="ignore"):
        levels = (values.astype(exact) - black) * (most / (white - black)) + 0.5
        return np.asarray(np.fmin(np.fmax(levels, 0), most), dtype)
