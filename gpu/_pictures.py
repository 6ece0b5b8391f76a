"""Arrays as pictures: which axis is which, which values are black and white, and picture files."""

from __future__ import annotations

import io
import math
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType, one_of
from ._errors import ArgumentError, show

Layout: TypeAlias = Literal["hwc", "chw"]
"""The order of a picture's axes: height × width × channels, or channels × height × width."""

SHOWN_CHANNELS = (1, 3, 4)
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_DEEP_MODES = {"I;16": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
"""Pillow's grey modes of more than 8 bits."""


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


def to_rgba(array: NDArray[Any], axes: Axes, limits: Any, *, alpha: bool = False) -> NDArray[np.uint8]:
    """One picture of RGBA bytes, with a batch in a grid. It is opaque unless `alpha`, and NaN is black."""
    black, white = find_limits(array.dtype, limits)
    values = axes.interleave(array)
    colours = _to_bytes(values[..., :3], black, white)
    (rows, columns), (count, height, width, channels, _) = axes.grid, axes
    tiles = np.zeros((rows * columns, height, width, 4), np.uint8)
    tiles[:count, ..., : 2 if channels == 2 else 3], tiles[..., 3] = colours, 255
    if alpha and channels == 4 and not (array.dtype.kind in "iu" and array.dtype.itemsize > 2):
        tiles[:count, ..., 3] = _to_bytes(values[..., 3], *find_limits(array.dtype, None))
    return tiles.reshape(rows, columns, height, width, 4).swapaxes(1, 2).reshape(rows * height, columns * width, 4)


def is_file(data: object) -> bool:
    """Whether this is for `read_file`: a path, or a picture that Pillow has opened."""
    return isinstance(data, str | os.PathLike) or type(data).__module__.startswith("PIL.")


def read_file(source: Any, *, grey: bool = False) -> NDArray[Any]:
    """A picture, the right way up, as RGBA or `grey` bytes. A grey one of more than 8 bits keeps them."""
    from PIL import Image, ImageOps

    def decode(picture: Image.Image) -> NDArray[Any]:
        upright = ImageOps.exif_transpose(picture)
        if upright.mode in _DEEP_MODES:
            return np.asarray(upright).astype(_DEEP_MODES[upright.mode])
        return np.asarray(upright.convert("L" if grey else "RGBA"))

    try:
        if isinstance(source, Image.Image):
            return decode(source)
        with Image.open(source) as picture:
            return decode(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"cannot read {str(source)!r} as a picture: {cause}") from None


def write_file(path: str | os.PathLike[str], pixels: NDArray[np.uint8]) -> None:
    """Save grey, RGB or RGBA bytes in the format that the suffix names. A failure to encode leaves any old file."""
    from PIL import Image

    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a picture is saved under a path, not {show(path)}")
    format = Image.registered_extensions().get(Path(path).suffix.lower())
    if format not in Image.SAVE:
        raise ArgumentError(f"the name {str(path)!r} must end in a picture's suffix, such as .png, .jpg or .webp")
    try:
        Path(path).write_bytes(encode(pixels[..., :3] if format == "JPEG" and pixels.ndim == 3 else pixels, format))
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot write {str(path)!r}: {getattr(error, 'strerror', None) or error}") from None


def encode(pixels: NDArray[np.uint8], format: str | None) -> bytes:
    """The bytes of a file in one of Pillow's formats."""
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def _to_bytes(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    with np.errstate(all="ignore"):
        levels = (values.astype(np.float32) - black) * (255 / (white - black)) + 0.5
        return np.asarray(np.fmin(np.fmax(levels, 0), 255), np.uint8)
