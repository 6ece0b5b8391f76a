"""Ops that make tensors, or change their shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...torch._coincidences import varies
from ...torch._symbols import always
from ._table import Known, Number, Tensor, only, op, torch_type

_TO_THE_END = (1 << 31) - 1
"""Exporters write the largest 32-bit or 64-bit integer for a slice with no end."""

op("Concat")(lambda *parts, axis: torch.cat(parts, axis))
op("Flatten")(lambda x, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
op("Transpose")(lambda x, perm=None: x.permute(perm or [*reversed(range(x.dim()))]))
op("stack")(lambda *parts, axis: torch.stack(parts, axis))


@op("ConstantOfShape")
def filled(shape: Known, device: Any, value: Any = None) -> Tensor:
    number, dtype = (0, torch.float32) if value is None else (value.item(), torch_type(value.dtype))
    return torch.full(shape, number, dtype=dtype, device=device)


@op("Range")
def evenly_spaced(start: Known, limit: Known, delta: Known, device: Any, dtype: Any, stash_type: int = 1) -> Tensor:
    start, limit, delta = only(start), only(limit), only(delta)
    if dtype == torch.float32 and all(isinstance(each, float) for each in (start, limit, delta)):
        count = math.ceil(np.float32(limit - start) / np.float32(delta))  # 64 bits can find one more element
    else:
        count = math.ceil((limit - start) / delta) if dtype.is_floating_point else -((start - limit) // delta)
    steps = torch.arange(torch.sym_max(count, 0), device=device)
    return ((steps.double() if dtype == torch.float64 else steps) * delta + start).to(dtype)


@op("EyeLike")
def eye(x: Tensor, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
    return (rows[:, None] + k == columns).to(x.dtype if dtype is None else torch_type(dtype))


@op("Trilu")
def triangle(x: Tensor, k: Number = None, *, upper: int) -> Tensor:
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[-2:])
    diagonal, k = columns - rows[:, None], 0 if k is None else k
    return torch.where(diagonal >= k if upper else diagonal <= k, x, x.new_zeros(()))


@op("Reshape")
def reshape(x: Tensor, shape: Known, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if not allowzero and size == 0 else size for axis, size in enumerate(shape)])


@op("Expand")
def expand(x: Tensor, shape: Known) -> Tensor:
    return x.expand(torch.broadcast_shapes(x.shape, shape))


@op("Tile")
def tile(x: Tensor, repeats: Known) -> Tensor:
    return x.repeat(repeats)


@op("Squeeze")
def squeeze(x: Tensor, axes: Known = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Known) -> Tensor:
    axes = axes if isinstance(axes, list) else [axes]
    for axis in sorted(range(x.dim() + len(axes))[each] for each in axes):
        x = x.unsqueeze(axis)
    return x


@op("Split")
def split(x: Tensor, split: Known = None, *, axis: int, outputs: int, num_outputs: int = 0) -> tuple[Tensor, ...]:
    if split is None:
        size = (x.shape[axis] + outputs - 1) // outputs
        split = [size] * (outputs - 1) + [x.shape[axis] - size * (outputs - 1)]
    return tuple(x.split(split, axis))


@op("pieces")
def pieces(x: Tensor, split: Known = None, *, axis: int, keepdims: int) -> tuple[Tensor, ...]:
    return tuple(x.unbind(axis) if split is None and not keepdims else x.split(1 if split is None else split, axis))


@op("Slice")
def sliced(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(ends), strict=True):
        if step < 0:  # the same elements, counted from the other end
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
            start = torch.sym_min(start, x.shape[axis] - 1)
        if isinstance(end, int):
            end = None if end >= _TO_THE_END else end
        elif isinstance(size := x.shape[axis], torch.SymInt) and varies(end > size):  # as for the last chunk
            end = torch.sym_min(end, size)
        x = torch.ops.aten.slice(x, axis, start, end, step)
    return x


@op("Pad")
def pad(x: Tensor, pads: Known, value: Number = None, axes: Known = None, *, mode: str) -> Tensor:
    axes = [range(x.dim())[axis] for axis in axes or range(x.dim())]
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode == "constant":
        flat = [width for axis in reversed(range(x.dim())) for width in widths.get(axis, (0, 0))]
        if isinstance(value, torch.Tensor) and value.numel():
            inside = _padded(torch.ones_like(x, dtype=torch.bool), flat, 0)
            return torch.where(inside, _padded(x, flat, 0), value.reshape(()))
        return _padded(x, flat, value if isinstance(value, int | float) else 0)
    for axis, (before, after) in widths.items():
        if not (always(before == 0) and always(after == 0)):
            cut_before, cut_after = torch.sym_max(-before, 0), torch.sym_max(-after, 0)
            size = x.shape[axis] - cut_before - cut_after
            at = torch.arange(-before - cut_before, size + after + cut_after, device=x.device)
            period = torch.sym_max(2 * size - 2, 1)
            sources = {
                "edge": at.clamp(0, size - 1),
                "wrap": at % size,
                "reflect": torch.minimum(at % period, -at % period),
            }
            x = x.index_select(axis, sources[mode] + cut_before)
    return x


def _padded(x: Tensor, widths: list[int], value: float) -> Tensor:
    """A negative width cuts, and may cut into the padding at the other end."""
    cuts = [each if isinstance(each, int) and each < 0 else 0 for each in widths]
    x = functional.pad(x, [each - cut for each, cut in zip(widths, cuts, strict=True)], value=value)
    return functional.pad(x, cuts) if any(cuts) else x


@op("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str) -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
