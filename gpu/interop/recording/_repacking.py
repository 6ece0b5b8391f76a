"""Steps that rearrange pictures in buffers: their channels, the order of their axes, and numbers to bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._array import bytes_as
from ..._errors import ArgumentError
from ..._pictures import Axes, find_limits
from ...vk.memory._formats import Format
from ...vk.memory._storage import BufferRange
from ...vk.steps._dispatching import dispatch
from ...vk.steps._transfers import copies
from ...work._steps import Step
from ..memory._buffer import Buffer
from ._builder import BridgeBuilder
from ._shipped import shipped_shader

_SHADER = "interop/recording/repack.spv"
_GROUP, _ROW = 256, 1 << 15
_WORD = np.dtype("u4")
_KINDS = {"b": 1, "u": 1, "i": 2, "float16": 3, "bfloat16": 4, "float32": 5, "float64": 5}
"""As repack.comp numbers them."""


def to_texels(
    builder: BridgeBuilder, source: BufferRange, axes: Axes, texels: BufferRange, format: Format
) -> list[Step]:
    """Lay `source`, whose axes those are, out as an image of that format is. A missing fourth channel is opaque."""
    sizes, fill = (1, *axes[:3], format.channels), int.from_bytes(format.one.tobytes(), "little")
    return _gather(builder, source, texels, sizes, (0, *axes.strides), channels=axes.channels, fill=fill)


def from_texels(builder: BridgeBuilder, texels: BufferRange, target: BufferRange, axes: Axes) -> list[Step]:
    """Fill `target`, whose axes those are, from the texels of an image of its size."""
    order = (0, 3, 1, 2) if axes.planar else (0, 1, 2, 3)
    strides = Axes.of(texels.shape).strides
    return _gather(builder, texels, target, [1, *(axes[n] for n in order)], [0, *(strides[n] for n in order)])


def to_rgba(builder: BridgeBuilder, source: BufferRange, axes: Axes, limits: Any, *, bgra: bool = False) -> Buffer:
    """Add the steps that make what `gpu._pictures.to_rgba` makes of an array, without its alpha."""
    black, white = find_limits(source.dtype, limits)
    (rows, columns), (picture, row, column, channel) = axes.grid, axes.strides
    pixels = builder.scratch((rows * axes.height, columns * axes.width, 4), "u1")
    sizes = rows, axes.height, columns, axes.width, 4
    strides = columns * picture, row, picture, column, -1 if bgra else channel * (axes.channels > 1)
    kind = _KINDS.get(source.dtype.kind) or _KINDS[source.dtype.name]
    parts: list[float] = []  # three floats whose sum is `black`, which may have more digits than one float holds
    for _ in range(3):
        parts.append(float(np.float32(black - sum(parts))))
    numbers: dict[str, Any] = {"kind": kind, "black": parts, "scale": 255 / (white - black)}
    steps = _gather(builder, source, pixels, sizes, strides, first=2 * bgra, channels=3, fill=255, **numbers)
    builder.add(steps, None)
    return pixels


def _gather(
    builder: BridgeBuilder,
    source: BufferRange,
    target: BufferRange,
    sizes: Sequence[int],
    strides: Sequence[int],
    *,
    first: int = 0,
    **options: float,
) -> list[Step]:
    """Dispatch repack.comp, which reads and writes whole words. `strides` and `first` count elements here."""
    itemsize, skew, words = source.dtype.itemsize, source.offset % 4, -(-target.nbytes // 4)
    if skew % itemsize:
        raise ArgumentError(f"{source!r} does not start at a whole element: copy it to a buffer of its own")
    is_whole = not (target.offset % 4 or target.nbytes % 4)
    written = target if is_whole else builder.scratch(words, _WORD)
    push = {
        "source": bytes_as(source, -skew, (-(-(skew + source.nbytes) // 4),), _WORD),
        "target": bytes_as(written, 0, (words,), _WORD),
        "words": words,
        "sizes": sizes,
        "strides": [stride * itemsize * (size > 1) for size, stride in zip(sizes, strides, strict=True)],
        "first": skew + first * itemsize,
        "end": skew + source.nbytes,
        "itemsize": itemsize,
        "channels": sizes[-1],
        "fill": 0,
        "kind": 0,
        "black": [0.0] * 3,
        "scale": 0.0,
        **options,
    }
    groups = -(-words // _GROUP)
    shader = shipped_shader(builder.tracker, _SHADER)
    steps = dispatch(builder, shader, (min(groups, _ROW), -(-groups // _ROW)), (), {}, push)
    return [*steps, *([] if is_whole else copies(bytes_as(written, 0, target.shape, target.dtype), target))]
