"""Ops that read or write at indices. ONNX counts a negative index from the end, and most of PyTorch's ops do not."""

from __future__ import annotations

import math

import torch

from ._table import Known, Number, Refusal, Tensor, only, op, widened

_COMBINING = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
_OUT_OF_RANGE = -(1 << 62)


def _from_the_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices.long() + size, indices.long())


def _positions(x: Tensor, axis: int, count: int | None = None) -> Tensor:
    """0, 1, 2 and so on along one axis, in a shape that broadcasts against `x`."""
    steps = torch.arange(x.shape[axis] if count is None else count, device=x.device)
    return steps.reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))


@op("Gather")
def gather(x: Tensor, indices: Number, axis: int) -> Tensor:
    if isinstance(indices, int):
        return x.select(axis, indices)
    return x[(*[slice(None)] * range(x.dim())[axis], indices.long()[None])].squeeze(axis % x.dim())


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.gather(axis, _from_the_start(indices, x.shape[axis]))


@op("GatherND")
def gather_slices(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    parts = indices.long()[None].unbind(-1)  # with the added axis no index is a scalar, which the host would read
    return x[(*(_positions(parts[0], 1 + axis) for axis in range(batch_dims)), *parts)][0]


@op("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str = "none") -> Tensor:
    indices = _from_the_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    if reduction == "mean":
        wide = widened(x) if x.is_floating_point() else x.long()
        total = wide.scatter_add(axis, indices, updates.to(wide.dtype))
        count = torch.ones_like(wide).scatter_add(axis, indices, torch.ones_like(updates, dtype=wide.dtype))
        return (total / count if x.is_floating_point() else total // count).to(x.dtype)
    return x.scatter_reduce(axis, indices, updates, _COMBINING[reduction])


@op("ScatterND")
def scatter_slices(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    if not indices.shape[-1]:  # each update is for the whole tensor
        return scatter_slices(x[None], indices.new_zeros(*indices.shape[:-1], 1), updates, reduction)[0]
    parts = indices.long().reshape(-1, indices.shape[-1]).unbind(-1)
    updates = updates.reshape(parts[0].shape[0], *x.shape[len(parts) :])
    if reduction in ("none", "add"):
        return x.index_put(parts, updates, accumulate=reduction == "add")
    rows = torch.zeros_like(parts[0])
    for part, size in zip(parts, x.shape, strict=False):
        part = _from_the_start(part, size)
        rows = torch.where((part >= 0) & (part < size) & (rows >= 0), rows * size + part, _OUT_OF_RANGE)
    rows = rows.reshape(-1, *[1] * (updates.dim() - 1)).expand_as(updates)
    return scatter_elements(x.flatten(0, len(parts) - 1), rows, updates, 0, reduction).reshape(x.shape)


@op("TensorScatter")
def write_cache(cache: Tensor, update: Tensor, starts: Tensor = None, *, axis: int, mode: str) -> Tensor:
    at = _positions(update, axis) + (0 if starts is None else starts.reshape(-1, *[1] * (cache.dim() - 1)))
    return cache.scatter(axis, (at % cache.shape[axis] if mode == "circular" else at).expand_as(update), update)


@op("MaxUnpool")
def unpool(
    x: Tensor,
    indices: Tensor,
    shape: Known = None,
    *,
    kernel_shape: list[int],
    strides: Known = None,
    pads: Known = None,
) -> Tensor:
    count = len(kernel_shape)
    strides, pads = strides or [1] * count, pads or [0] * 2 * count
    sizes = [(x.shape[2 + i] - 1) * strides[i] + kernel_shape[i] - pads[i] - pads[count + i] for i in range(count)]
    if shape is not None and list(shape[2:]) != sizes:
        raise Refusal("has an output_shape that runtimes disagree about", "export it for sizes that the stride divides")
    flat = x.new_zeros(math.prod(x.shape[:2]) * math.prod(sizes)).scatter(0, indices.flatten(), x.flatten())
    return flat.reshape(*x.shape[:2], *sizes)


@op("OneHot")
def one_hot(indices: Tensor, depth: Known, values: Tensor, axis: int) -> Tensor:
    depth = torch.sym_int(only(depth))
    indices = _from_the_start(indices.long(), depth).unsqueeze(axis)
    return torch.where(indices == _positions(indices, axis, depth), values[1], values[0])


@op("Hardmax")
def hardmax(x: Tensor, axis: int, version: int) -> Tensor:
    rows, axis = (x.flatten(axis), -1) if version < 13 else (x, axis)
    return (rows.argmax(axis, keepdim=True) == _positions(rows, axis)).to(x.dtype).reshape(x.shape)


@op("ReverseSequence")
def reverse(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    times, lengths = _positions(x, time_axis), lengths.reshape(-1, *[1] * (x.dim() - 1 - batch_axis))
    return x.gather(time_axis, torch.where(times < lengths, lengths - 1 - times, times).expand_as(x))


@op("TopK")
def top(x: Tensor, k: Known, axis: int, largest: int, sorted: int) -> tuple[Tensor, ...]:
    """Of equal elements the first comes first, which `torch.topk` does not promise."""
    return tuple(each.narrow(axis, 0, only(k)) for each in x.sort(stable=True, dim=axis, descending=bool(largest)))
