"""Resizing, pooling and `grid_sample` as gathers, where Inductor has no kernel or takes other pixels than PyTorch."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._symbols import always, upper_bound

aten = torch.ops.aten

_UNROLLED = 25
"""The most elements of a window for which Inductor writes a kernel itself."""


def _along(x: Any, axis: int, index: Any) -> Any:
    return aten._unsafe_index(x, [*[None] * (axis % x.dim()), index])


def _new_size(old: Any, axis: int, sizes: Sequence[int] | None, factors: Sequence[float] | None) -> Any:
    if sizes:
        return sizes[axis]
    factor = factors[axis]  # type: ignore[index]
    return old * int(factor) if float(factor).is_integer() else torch.sym_int(old * factor)


def _ratio(above: Any, below: Any, like: Any) -> Any:
    """Rounded to the type of `like` as PyTorch's kernels round it, also for sizes that change."""
    if isinstance(above, int) and isinstance(below, int):
        return above / below
    return like.new_full((), above) / like.new_full((), below)


def _nearest(shift: float, x: Any, sizes: Sequence[int] | None, factors: Sequence[float] | None) -> Any:
    """PyTorch multiplies in float32, and its decomposition does not, so the two differ wherever a product is whole."""
    y = x.movedim(1, -1)
    for axis, old in enumerate(x.shape[2:]):
        new = _new_size(old, axis, sizes, factors)
        steps = torch.arange(new, device=x.device)
        if factors and math.log2(factors[axis]).is_integer() and factors[axis] >= 1:
            source = steps // int(factors[axis])
        else:
            centres = _opaque(steps) + shift
            source = (centres * (1 / factors[axis] if factors else _ratio(old, new, centres))).long().clamp(max=old - 1)
            if x.dim() == 4:  # only in two dimensions is an axis copied if it keeps its size
                source = torch.where(steps.new_full((), new) == old, steps, source)
        y = _along(y, axis + 1, source)
    return y.movedim(-1, 1)


def _opaque(steps: Any) -> Any:
    """As float32, through an op that keeps Inductor from doing the arithmetic that follows exactly."""
    return steps.float().round()


def _bilinear(x: Any, sizes: Sequence[int] | None, align_corners: bool, factors: Sequence[float] | None) -> Any:
    """With the channels last. Inductor's own version walks along rows, and is many times slower after a convolution."""
    y = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
    new = [_new_size(old, axis, sizes, factors) for axis, old in enumerate(x.shape[2:])]
    for axis in (1, 0):
        old, steps = x.shape[axis + 2], torch.arange(new[axis], dtype=y.dtype, device=y.device)
        if align_corners:
            source = steps * _ratio(old - 1, torch.sym_max(new[axis] - 1, 1), steps)
        else:
            source = ((steps + 0.5) * (1 / factors[axis] if factors else _ratio(old, new[axis], steps)) - 0.5).relu()
        if factors and 1 < factors[axis] < 2:  # the CPU copies an axis that keeps its size, and CUDA only a whole image
            kept = [steps.new_full((), new[each]) == x.shape[each + 2] for each in (0, 1)]
            source = torch.where(kept[axis] if x.is_cpu else kept[0] & kept[1], steps, source)
        before = source.int().clamp(max=old - 1)
        share = source - before
        if factors and factors[axis] in (2, 4, 8) and not align_corners:
            # These are exact in integers, which Triton can follow, so that it loads many channels at once.
            # Shifts keep Inductor from making one index expression of it, which it then fails to bound.
            parts = 2 * int(factors[axis])
            doubled = torch.arange(new[axis], dtype=torch.int32, device=y.device) << 1
            scaled = (doubled + 1 - parts // 2).clamp(min=0)
            before, share = scaled >> int(math.log2(parts)), (scaled & parts - 1).to(y.dtype) * (1 / parts)
        share = share.view(-1, *[1] * (2 - axis))
        y = _along(y, axis + 1, before) * (1 - share) + _along(y, axis + 1, (before + 1).clamp(max=old - 1)) * share
    return y.to(x.dtype).movedim(-1, 1)


def _windows(x: Any, axis: int, starts: Any, ends: Any, width: Any, outside: float) -> tuple[Any, Any]:
    """`x` with a last axis of `width` added, which holds each window along `axis`. Also gives their positions."""
    positions = starts[:, None] + torch.arange(width, device=x.device)
    inside = (positions >= 0) & (positions < ends.clamp(max=x.shape[axis])[:, None])
    positions = positions.clamp(0, x.shape[axis] - 1)
    taken = _along(x, axis, positions).movedim(axis, -1)
    return torch.where(inside.view(starts.shape[0], *[1] * (-axis - 1), width), taken, outside), positions


def _adaptive(x: Any, axis: int, new: Any) -> tuple[Any, Any, Any]:
    """The starts and ends of the windows, and a width that holds each."""
    old, steps = x.shape[axis], torch.arange(new, device=x.device)
    width = old // new if always(old % new == 0) else old // new + 2
    return steps * old // new, ((steps + 1) * old + new - 1) // new, width


def _adaptive_average(x: Any, sizes: Sequence[int]) -> Any:
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis in range(-1, -len(sizes) - 1, -1):
        starts, ends, width = _adaptive(x, axis, sizes[axis])
        y = _windows(y, axis, starts, ends, width, 0)[0].sum(-1) / (ends - starts).view(-1, *[1] * (-axis - 1))
    return y.to(x.dtype)


def _adaptive_maximum(x: Any, sizes: Sequence[int]) -> Any:
    """The innermost axis goes first, so that the first of equal values wins, as it does in PyTorch."""
    y, flat = x, torch.arange(math.prod(x.shape[-len(sizes) :]), device=x.device).view(x.shape[-len(sizes) :])
    flat = flat.expand_as(x)
    for axis in range(-1, -len(sizes) - 1, -1):
        window = _adaptive(x, axis, sizes[axis])
        y, best = _windows(y, axis, *window, -math.inf)[0].max(-1)
        chosen = best[..., None] == torch.arange(window[2], device=x.device)
        flat = (_windows(flat, axis, *window, 0)[0] * chosen).sum(-1)
    return y, flat


def _average(
    axes: int, x: Any, kernel: Any, stride: Any = (), padding: Any = (0,), ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Any:  # fmt: skip
    kernel, stride, padding = ((list(each) * axes)[:axes] for each in (kernel, stride or kernel, padding))
    if upper_bound(math.prod(kernel)) <= _UNROLLED:
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis in range(-1, -axes - 1, -1):
        old, width, step, pad = x.shape[axis], kernel[axis], stride[axis], padding[axis]
        new = torch._meta_registrations.pooling_output_shape(old, width, pad, step, 1, ceil_mode)
        starts = torch.arange(new, device=x.device) * step - pad
        edge = pad if count_include_pad else 0
        counts = (starts + width).clamp(max=old + edge) - starts.clamp(min=-edge)
        y = _windows(y, axis, starts, starts + width, width, 0)[0].sum(-1)
        y = y if divisor_override else y / counts.view(-1, *[1] * (-axis - 1))
    return (y / (divisor_override or 1)).to(x.dtype)


def _grid_sample_3d(x: Any, grid: Any, nearest: int, padding: int, align_corners: bool) -> Any:
    """`padding` is 0 for zeros, 1 for the border and 2 for reflection."""
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        at = grid[..., 2 - axis].to(torch.promote_types(x.dtype, torch.float32))
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        at = (at + 1) / 2 * span if align_corners else ((at + 1) * span - 1) / 2
        if padding == 2:
            turns, span = (at - low).abs(), torch.sym_max(span, 1)
            at = torch.where((turns / span).floor() % 2 == 0, turns % span, span - turns % span) + low
        at = at.nan_to_num(0).clamp(0, size - 1) if padding else at.nan_to_num(-2).clamp(-2, size + 1)
        pairs = (
            [(at.round(), 1)] if nearest else [(at.floor(), 1 - (at - at.floor())), (at.floor() + 1, at - at.floor())]
        )
        taps.append([(i.long().clamp(0, size - 1), (i >= 0) & (i < size), share) for i, share in pairs])
    batch, total = torch.arange(x.shape[0], device=x.device).view(-1, 1, 1, 1), at.new_zeros(())
    for corner in itertools.product(*taps):
        indices, (a, b, c), shares = zip(*corner, strict=True)
        value = aten._unsafe_index(x.movedim(1, -1), [batch, *indices]).movedim(-1, 0) * math.prod(shares)
        total = total + torch.where(a & b & c, value, 0)
    return total.movedim(0, 1).to(x.dtype)


class SampledByGathers(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Has autograd see `grid_sample` as gathers, whose gradients have kernels where its own has none."""

    def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.grid_sample:
            return function(*args, **(kwargs or {}))
        given = inspect.signature(function).bind(*args, **(kwargs or {}))
        given.apply_defaults()
        x, grid, mode, padding, align_corners = given.args
        dtype = torch.promote_types(x.dtype, grid.dtype)
        options = ("bilinear", "nearest", "bicubic").index(mode), ("zeros", "border", "reflection").index(padding)
        sample = _grid_sample_3d if x.dim() == 5 else torch._decomp.decompositions.grid_sampler_2d
        if torch.is_autocast_enabled(x.device.type):
            dtype = dtype if x.is_cuda else torch.float32
        return sample(x.to(dtype), grid.to(dtype), *options, bool(align_corners))


DECOMPOSITIONS = {
    **{getattr(aten, f"upsample_nearest{axes}d").vec: partial(_nearest, 0.0) for axes in (1, 2, 3)},
    **{getattr(aten, f"_upsample_nearest_exact{axes}d").vec: partial(_nearest, 0.5) for axes in (1, 2, 3)},
    **{getattr(aten, f"_adaptive_avg_pool{axes}d").default: _adaptive_average for axes in (2, 3)},
    **{getattr(aten, f"adaptive_max_pool{axes}d").default: _adaptive_maximum for axes in (2, 3)},
    **{getattr(aten, f"avg_pool{axes}d").default: partial(_average, axes) for axes in (2, 3)},
    aten.upsample_bilinear2d.vec: _bilinear,
    aten.grid_sampler_3d.default: _grid_sample_3d,
}
