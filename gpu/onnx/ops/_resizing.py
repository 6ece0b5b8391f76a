"""Resizing and sampling.

A resize computes the source of each element as a fraction of whole numbers. Floats would round differently on each
device, and now and then take the neighbouring pixel.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ...torch._symbols import LONGEST_SCALED, always
from ._table import Known, Refusal, Tensor, op


class _Axis(NamedTuple):
    """One axis of a resize. Its scale is `up / down`, which is not `new / old` if the new size was rounded."""

    old: int
    new: int
    up: int
    down: int


@op("Resize")
def resize(
    x: Tensor, roi: Known = None, scales: Known = None, sizes: Known = None, *, mode: str, nearest_mode: str,
    coordinate_transformation_mode: str, cubic_coeff_a: float, exclude_outside: int, extrapolation_value: float,
    antialias: int = 0, axes: Any = None, keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:  # fmt: skip
    numbers = [range(x.dim())[each] for each in axes or range(x.dim())]
    plan = _plan([x.shape[each] for each in numbers], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    # Convolutions keep their channels last, and kernels that walk the same way are many times faster.
    order = [0, *range(2, x.dim()), 1] if x.dim() > 3 else [*range(x.dim())]
    y = x.permute(order).to(x.dtype if mode == "nearest" else torch.promote_types(x.dtype, torch.float32))
    outside = []
    for i, axis in reversed([*enumerate(plan)]):
        if always(axis.up == axis.down) and not crops:
            continue
        number = order.index(numbers[i])
        step, start, divisor = _line(axis, coordinate_transformation_mode, roi[i :: len(plan)] if crops else [])
        source = (torch.arange(axis.new, device=x.device) * step + start).reshape(-1, *[1] * (x.dim() - 1 - number))
        if mode == "nearest":
            ahead = {
                "floor": 0,
                "ceil": 2 * divisor - 1,
                "round_prefer_floor": divisor - 1,
                "round_prefer_ceil": divisor,
            }
            y = _take(y, number, (2 * source + ahead[nearest_mode]) // (2 * divisor))
        else:
            width = int(axis.down) / int(axis.up) if antialias and axis.down > axis.up else 1
            y = _blend(y, number, source, divisor, cubic_coeff_a if mode == "cubic" else None, width, exclude_outside)
        if crops:
            outside.append((source < 0) | (source > (axis.old - 1) * divisor))
    for each in outside:
        y = y.masked_fill(each, extrapolation_value)
    if y.is_floating_point() and not x.is_floating_point():
        raise Refusal(f"interpolates {x.dtype}, which runtimes round differently", "cast to floats before it")
    return y.to(x.dtype).permute([order.index(each) for each in range(x.dim())])


def _fraction(number: float) -> tuple[int, int]:
    """The simple fraction that a float32 stands for, such as 7/10 for 0.699999988, or else its exact value."""
    simple = Fraction(number).limit_denominator(1 << 12)
    return (simple if np.float32(float(simple)) == np.float32(number) else Fraction(number)).as_integer_ratio()


def _scaled(size: int, scale: float) -> _Axis:
    """Runtimes multiply in float32. From the first length where the fraction gives another size, a size is fixed."""
    up, down = _fraction(scale)
    is_exact = up / down == scale and down <= 256
    if not is_exact and isinstance(size, torch.SymInt):
        lengths = np.arange(LONGEST_SCALED)
        differs = (lengths.astype("f4") * np.float32(scale)).astype("i8") != lengths * up // down
        is_exact = size < int(lengths[differs].min(initial=LONGEST_SCALED))
    return _Axis(size, size * up // down if is_exact else int(np.float32(int(size) * scale)), up, down)


def _plan(old: list[int], scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    if not sizes:
        return [_scaled(size, float(scale)) for size, scale in zip(old, scales, strict=True)]
    if policy == "stretch":
        return [_Axis(size, new, new, size) for size, new in zip(old, sizes, strict=True)]
    choose = min if policy == "not_larger" else max
    up, down = choose(zip(sizes, old, strict=True), key=lambda pair: pair[0] / pair[1])
    return [_Axis(size, (2 * size * up + down) // (2 * down), up, down) for size in old]


def _line(axis: _Axis, mode: str, roi: list[float]) -> tuple[int, int, int]:
    """Element `i` comes from `(i * step + start) / divisor`. This gives the step, the start and the divisor."""
    old, new, up, down = axis
    if mode in ("align_corners", "tf_crop_and_resize") and old * up != new * down:
        raise Refusal(
            f"aligns corners with a scale that does not give a whole size from {old}, where runtimes disagree",
            "export it with the size in the place of the scale, or use an input size that the scale divides",
        )
    if mode == "tf_crop_and_resize":
        (first, first_unit), (last, last_unit) = map(_fraction, map(float, roi))
        first, last, unit = first * last_unit * (old - 1), last * first_unit * (old - 1), first_unit * last_unit
        return (last - first, first * (new - 1), unit * (new - 1)) if new > 1 else (0, first + last, 2 * unit)
    if mode == "pytorch_half_pixel" and new == 1:
        return 0, 0, 1
    return {
        "align_corners": (old - 1, 0, torch.sym_max(new - 1, 1)),
        "asymmetric": (down, 0, up),
        "half_pixel": (2 * down, down - up, 2 * up),
        "half_pixel_symmetric": (2 * down, down - up + old * up - new * down, 2 * up),
        "pytorch_half_pixel": (2 * down, down - up, 2 * up),
        "tf_half_pixel_for_nn": (2 * down, down, 2 * up),
    }[mode]


def _take(x: Tensor, axis: int, at: Tensor) -> Tensor:
    return x.index_select(axis, at.flatten().clamp(0, x.shape[axis] - 1))


def _blend(x: Tensor, axis: int, source: Tensor, divisor: int, a: float | None, width: float, exclude: int) -> Tensor:
    """A linear filter, or a cubic one with the coefficient `a`, which is stretched by `width` to remove aliases."""
    before = source // divisor
    share = (source - before * divisor).to(x.dtype) / divisor
    reach = math.ceil((1 if a is None else 2) * width)
    terms, weights = [], []
    for offset in range(1 - reach, reach + 1):
        d = (share - offset).abs() / width
        if a is None:
            weight = (1 - d).clamp(min=0)
        else:
            weight = torch.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2).clamp(max=0) ** 2)
        weights.append(weight * ((before + offset >= 0) & (before + offset < x.shape[axis])) if exclude else weight)
        terms.append(_take(x, axis, before + offset) * weights[-1])
    total = sum(terms[1:], terms[0])
    return total / sum(weights) if exclude or width != 1 else total


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Known, align_corners: int) -> Tensor:
    """The standard's own definition by other ops fails on a batch of one."""
    return functional.affine_grid(theta, size, bool(align_corners))


@op("GridSample")
def grid_sample(x: Tensor, grid: Tensor, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    if x.dim() not in (4, 5) or (x.dim() == 5 and "cubic" in mode) or not x.is_floating_point():
        raise Refusal(f"samples {x.dtype} along {x.dim() - 2} axes in the mode {mode!r}, which is not covered")
    mode, wide = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode), torch.promote_types(x.dtype, grid.dtype)
    return functional.grid_sample(x.to(wide), grid.to(wide), mode, padding_mode, bool(align_corners)).to(x.dtype)


@op("RoiAlign")
def roi_align(
    x: Tensor, boxes: Tensor, images: Tensor, *, mode: str, output_height: int, output_width: int, sampling_ratio: int,
    spatial_scale: float, coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:  # fmt: skip
    if mode != "avg" or sampling_ratio <= 0:
        raise Refusal("is covered only in the mode 'avg', with a sampling_ratio above 0", "export it with those")
    is_aligned = coordinate_transformation_mode == "half_pixel"
    corners = boxes.to(torch.promote_types(x.dtype, torch.float32)) * spatial_scale - is_aligned / 2

    def neighbours(first: Tensor, last: Tensor, bins: int, size: int) -> list[tuple[Tensor, Tensor]]:
        """The two pixels on either side of each sample, with their weights."""
        extent = last - first if is_aligned else (last - first).clamp(min=1)
        count = bins * sampling_ratio
        at = first[:, None] + extent[:, None] * (torch.arange(count, device=x.device) + 0.5) / count
        inside, at = (at >= -1) & (at <= size), at.nan_to_num().clamp(0, size - 1)
        low = at.long()
        return [(low, (1 - (at - low)) * inside), ((low + 1).clamp(max=size - 1), (at - low) * inside)]

    rows = neighbours(corners[:, 1], corners[:, 3], output_height, x.shape[2])
    columns = neighbours(corners[:, 0], corners[:, 2], output_width, x.shape[3])
    samples: Tensor = sum(
        x.movedim(1, -1)[images[:, None, None], row[:, :, None], column[:, None]]
        * (u[:, :, None] * v[:, None])[..., None]
        for row, u in rows
        for column, v in columns
    )
    bins = samples.unflatten(2, (-1, sampling_ratio)).unflatten(1, (-1, sampling_ratio))
    return bins.mean((2, 4)).movedim(-1, 1).to(x.dtype)
