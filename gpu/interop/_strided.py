"""Copies between packed memory and a CUDA tensor with any strides."""

from __future__ import annotations

import math

import numpy as np

from .._dlpack import Foreign
from .._errors import ArgumentError
from ._hub import Hub

_MAX_DIMENSIONS = 16
_LAYOUT = np.dtype([("sizes", "i8", _MAX_DIMENSIONS), ("strides", "i8", _MAX_DIMENSIONS), ("rank", "i8")])
_BLOCK = 256
_MAX_GRID = 1 << 16
_SOURCE = """
struct Layout { long long sizes[RANK], strides[RANK], rank; };

__device__ void move_unit(char *to, const char *from, int unit) {
    if (unit == 8) *(long long *)to = *(const long long *)from;
    else if (unit == 4) *(int *)to = *(const int *)from;
    else if (unit == 2) *(short *)to = *(const short *)from;
    else *to = *from;
}

__global__ void copy_strided(char *packed, char *tensor, Layout layout, long long count, int unit, bool into_tensor) {
    long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        long long rest = i, offset = 0;
        for (int axis = layout.rank - 1; axis >= 0; axis--) {
            offset += rest % layout.sizes[axis] * layout.strides[axis];
            rest /= layout.sizes[axis];
        }
        if (into_tensor) move_unit(tensor + offset, packed + i * unit, unit);
        else move_unit(packed + i * unit, tensor + offset, unit);
    }
}
"""


def copy_tensor(hub: Hub, tensor: Foreign, packed: int, stream: int, *, into_tensor: bool) -> None:
    """Enqueue the copy on `stream`."""
    cuda = hub.cuda
    assert cuda is not None
    context, itemsize = cuda.context, tensor.dtype.itemsize
    nbytes = math.prod(tensor.shape) * itemsize
    with context._native.bound():
        if tensor.stream is not None:
            context._native.order(first=tensor.stream, then=stream)
        if tensor.contiguous:
            context._copy(*((tensor.pointer, packed) if into_tensor else (packed, tensor.pointer)), nbytes, stream)
            return
    unit = math.gcd(8, itemsize, packed, tensor.pointer, *tensor.strides)
    axes = [(size, stride) for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size > 1]
    axes += [(itemsize // unit, unit)] * (itemsize > unit)
    if len(axes) > _MAX_DIMENSIONS:
        raise ArgumentError(f"a strided tensor can have {_MAX_DIMENSIONS} dimensions at most: make it contiguous")
    layout = np.zeros((), _LAYOUT)
    layout["rank"] = len(axes)
    layout["sizes"][: len(axes)], layout["strides"][: len(axes)] = zip(*axes, strict=True)
    with hub.lock:
        if cuda.strided_copy is None:
            with context.load_module(source=_SOURCE, defines={"RANK": _MAX_DIMENSIONS}, label="strided copy") as module:
                cuda.strided_copy = module.function("copy_strided")
            cuda._record.own(cuda.strided_copy)
    count = nbytes // unit
    grid = min(-(-count // _BLOCK), _MAX_GRID)
    cuda.strided_copy.launch(grid, _BLOCK, packed, tensor.pointer, layout[()], count, unit, into_tensor, stream=stream)
