"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ...torch._symbols import formula
from ._table import Known, Refusal, Tensor, op, widened

_MOST_TAPS = 25
"""Inductor writes no kernel for PyTorch's pooling over more. Such a window is pooled one axis at a time."""


class _Axis(NamedTuple):
    """How a window moves along one axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_even(self) -> bool:
        """Whether both ends have the same padding, which does not change with the size."""
        return isinstance(self.before, int) and isinstance(self.after, int) and self.before == self.after


def _axes(
    x: Tensor, kernel_shape: Sequence[int], auto_pad: str, strides: Any = None, dilations: Any = None, pads: Any = None
) -> list[_Axis]:
    count = len(kernel_shape)
    pads, ones = pads or [0] * 2 * count, [1] * count
    columns = x.shape[2:], kernel_shape, strides or ones, dilations or ones, pads[:count], pads[count:]
    axes = [_Axis(*row) for row in zip(*columns, strict=True)]
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return [_shared(each, _same_padding(each), auto_pad) for each in axes]
    return [each._replace(before=0, after=0) for each in axes] if auto_pad == "VALID" else axes


def _same_padding(axis: _Axis) -> int:
    """Written so that the result's size is a plain quotient. A `max` in it would double its formula with each layer."""
    if axis.reach == 1:
        return 0
    total = (axis.size - 1) // axis.stride * axis.stride + axis.reach - axis.size
    return total if axis.reach >= axis.stride else torch.sym_max(total, 0)


def _shared(axis: _Axis, total: int, auto_pad: str) -> _Axis:
    """The padding, shared between both ends."""
    total = formula(total) if isinstance(formula(total), int) else total
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return axis._replace(before=before, after=total - before)


def _widths(axes: Sequence[_Axis], sign: int = 1) -> list[int]:
    return [sign * width for each in reversed(axes) for width in (each.before, each.after)]


@op("Conv")
def convolution(x: Tensor, weight: Tensor, bias: Tensor = None, *, group: int, **window: Any) -> Tensor:
    axes = _axes(x, **window | {"kernel_shape": weight.shape[2:]})
    _, _, strides, dilations, padding, _ = zip(*axes, strict=True)
    if not all(each.is_even for each in axes):
        x, padding = functional.pad(x, _widths(axes)), (0,) * len(axes)
    return getattr(functional, f"conv{len(axes)}d")(x, weight, bias, strides, padding, dilations, group)


@op("ConvTranspose")
def transposed_convolution(
    x: Tensor, weight: Tensor, bias: Tensor = None, *, group: int, output_padding: Any = None, output_shape: Any = None,
    **window: Any,
) -> Tensor:  # fmt: skip
    axes, auto_pad = _axes(x, **window | {"kernel_shape": weight.shape[2:]}), window["auto_pad"]
    for i, each in enumerate(axes):
        extra = output_padding[i] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[i - len(axes)] if output_shape else each.size * each.stride
            total = (each.size - 1) * each.stride + each.reach + extra - size
            each = _shared(each, total, auto_pad) if total >= 0 else each._replace(before=0, after=total)
        axes[i] = each._replace(after=each.after - extra)
    _, _, strides, dilations, padding, _ = zip(*axes, strict=True)
    function = getattr(functional, f"conv_transpose{len(axes)}d")
    if all(0 <= each.before - each.after < each.stride for each in axes):
        return function(
            x, weight, bias, strides, padding, [each.before - each.after for each in axes], group, dilations
        )
    y = functional.pad(function(x, weight, None, strides, 0, 0, group, dilations), _widths(axes, -1))
    return y if bias is None else y + bias.reshape(-1, *[1] * len(axes))


def _covering(axes: Sequence[_Axis], ceil_mode: int) -> list[_Axis]:
    """With the padding at the end that the last window needs. No window starts in that padding."""
    result = []
    for each in axes:
        last = (each.size + each.before + each.after - each.reach + ceil_mode * (each.stride - 1)) // each.stride
        if ceil_mode:
            last = torch.sym_min(last, (each.size + each.before - 1) // each.stride)
        result.append(each._replace(after=last * each.stride + each.reach - each.size - each.before))
    return result


def _taps(x: Tensor, number: int, axis: _Axis) -> Iterator[Tensor]:
    """What each tap of the window sees along one axis of a padded tensor."""
    for start in range(0, axis.reach, axis.dilation):
        yield torch.ops.aten.slice(x, number, start, x.shape[number] - axis.reach + start + 1, axis.stride)


def _pool(x: Tensor, axes: Sequence[_Axis], outside: float, combine: Callable[..., Tensor]) -> Tensor:
    x = functional.pad(x, _widths(axes), value=outside)
    for number, axis in enumerate(axes, 2):
        x = reduce(combine, _taps(x, number, axis))
    return x


def _is_plain(x: Tensor, axes: Sequence[_Axis]) -> bool:
    """Whether PyTorch's own pooling takes this window, and has a kernel."""
    is_small = len(axes) == 2 and axes[0].taps * axes[1].taps <= _MOST_TAPS and x.is_floating_point()
    return is_small and all(each.dilation == 1 and each.is_even and each.before <= each.taps // 2 for each in axes)


@op("MaxPool")
def max_pool(x: Tensor, *, ceil_mode: int, storage_order: int, outputs: int, **window: Any) -> Any:
    axes = _axes(x, **window)
    if outputs == 1 and _is_plain(x, axes):
        _, taps, strides, _, padding, _ = zip(*axes, strict=True)
        return functional.max_pool2d(x, taps, strides, padding, ceil_mode=bool(ceil_mode))
    axes, lowest = _covering(axes, ceil_mode), -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    if outputs == 1:
        return _pool(x, axes, lowest, torch.maximum)
    order = [0, 1, *range(2, x.dim())[:: -1 if storage_order else 1]]
    at = torch.arange(x.numel(), device=x.device).reshape(x.permute(order).shape).permute(order)
    x, at = functional.pad(x, _widths(axes), value=lowest), functional.pad(at, _widths(axes), value=-1)
    for number in reversed(range(2, x.dim())):  # so that the first of equal elements wins
        (x, at), *others = zip(_taps(x, number, axes[number - 2]), _taps(at, number, axes[number - 2]), strict=True)
        for value, index in others:
            is_better = (value > x) | (at < 0)
            x, at = torch.where(is_better, value, x), torch.where(is_better, index, at)
    return x, at


@op("AveragePool")
def average_pool(x: Tensor, *, ceil_mode: int, count_include_pad: int, **window: Any) -> Tensor:
    axes = _axes(x, **window)
    if _is_plain(x, axes):
        _, taps, strides, _, padding, _ = zip(*axes, strict=True)
        return functional.avg_pool2d(x, taps, strides, padding, bool(ceil_mode), bool(count_include_pad))
    wide, covering = widened(x), _covering(axes, ceil_mode)
    counted, beyond = torch.ones_like(wide[:1, :1]), covering
    if count_include_pad:
        if any(each.dilation > 1 and each.after > given.after for each, given in zip(covering, axes, strict=True)):
            raise Refusal(
                "counts the padding of a dilated window that reaches past it, where runtimes disagree",
                "export it without ceil_mode, or without count_include_pad",
            )
        counted = functional.pad(counted, _widths(axes), value=1)
        beyond = [
            each._replace(before=0, after=each.after - given.after) for each, given in zip(covering, axes, strict=True)
        ]
    return (_pool(wide, covering, 0, torch.add) / _pool(counted, beyond, 0, torch.add)).to(x.dtype)


@op("LpPool")
def norm_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **window: Any) -> Tensor:
    powers = widened(x).abs() ** p
    return (_pool(powers, _covering(_axes(x, **window), ceil_mode), 0, torch.add) ** (1 / p)).to(x.dtype)


op("GlobalAveragePool")(lambda x: x.mean([*range(2, x.dim())], keepdim=True))
op("GlobalMaxPool")(lambda x: x.amax([*range(2, x.dim())], keepdim=True))
op("GlobalLpPool")(lambda x, p: torch.linalg.vector_norm(x, p, [*range(2, x.dim())], keepdim=True))


@op("Col2Im")
def fold(x: Tensor, image_shape: Known, block_shape: Known, **window: Any) -> Tensor:
    """Each block is added at the positions that a convolution would read it from."""
    x = x.unflatten(1, (-1, math.prod(block_shape)))
    axes = _covering(_axes(x.new_empty(0, 0, *image_shape), block_shape, "NOTSET", **window), 0)
    count = math.prod(image_shape)
    at = torch.arange(count, device=x.device).reshape(1, *image_shape)
    at = functional.pad(at, _widths(axes), value=count)  # the padding adds up in one spare element
    for number, axis in enumerate(axes, 1):
        at = torch.stack([*_taps(at, number, axis)], 1).flatten(0, 1)
    total = x.new_zeros(*x.shape[:2], count + 1).index_add(2, at.flatten(), x.flatten(2))
    return total[..., :count].unflatten(2, image_shape)
