"""Copies between another library's CUDA tensor, with any strides, and a buffer or image. They run on its stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._dlpack import Foreign
from ..._errors import ArgumentError
from ..._host import check_dtype, check_fit
from ..._lifetime import Record, collect, creation, name_of, record_of
from ...code.cuda.kernels._kernel import remember
from ...vk.memory._image import part_of
from ..order._cuda_side import CudaSide
from ..order._lending import lend, take_back
from ..order._track import written
from ..order._tracker import claiming
from ._cuda_image import CudaImage, Launcher
from ._shared import cuda_address, pool_of, track_of
from ._tensors import describe_tensor

if TYPE_CHECKING:
    from ...cuda import Function
    from ._buffer import Buffer
    from ._cuda_image import CudaImage, Launcher
    from ._image import Image
from ._shared import Shared

_MAX_DIMENSIONS = 16
_LAYOUT = np.dtype([("sizes", "i8", _MAX_DIMENSIONS), ("strides", "i8", _MAX_DIMENSIONS), ("rank", "i8")])
_TEXELS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_BLOCK = 256
_TILE = (32, 8)
_MAX_GRID = 1 << 16


def copy_buffer(buffer: Buffer, given: object, stream: object, timeout: float | None, *, into_tensor: bool) -> None:
    """Enqueue the copy between a buffer and a tensor."""
    cuda = pool_of(buffer).tracker.side.cuda()
    tensor, handle = describe_tensor(cuda, given, stream, into_tensor)
    _check_match(buffer, tensor, into_tensor)
    if not buffer.nbytes:
        return
    address = cuda_address(buffer)
    reach = [(size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    low, high = (tensor.pointer + sum(pick(span, 0) for span in reach) for pick in (min, max))
    if low < address + buffer.nbytes and address < high + tensor.dtype.itemsize:
        raise ArgumentError(f"that tensor overlaps {name_of(buffer)}: clone it first")
    if tensor.contiguous:
        ends = (tensor.pointer, address) if into_tensor else (address, tensor.pointer)
        _on_stream(buffer, tensor, handle, timeout, into_tensor, partial(cuda.native.copy, *ends, buffer.nbytes))
        return
    unit = math.gcd(8, tensor.dtype.itemsize, address, tensor.pointer, *tensor.strides)
    count = buffer.nbytes // unit
    rest = (_layout(tensor, unit), count, unit, into_tensor)
    launch = _launcher(cuda, "strided", "", min(-(-count // _BLOCK), _MAX_GRID), _BLOCK, address, rest)
    _on_stream(buffer, tensor, handle, timeout, into_tensor, partial(launch, tensor.pointer))


def copy_image(
    image: Image, half: CudaImage, given: object, stream: object, timeout: float | None, *, into_tensor: bool
) -> None:
    """Enqueue the copy between an image and a tensor: straight to a 2D surface, and otherwise through a buffer."""
    tensor, handle = describe_tensor(pool_of(image).tracker.side.cuda(), given, stream, into_tensor)
    # Frames come with one layout and many addresses. An image's views share this table, so the level is in the key.
    key = (part_of(image).level, into_tensor, tensor.shape, tensor.strides, tensor.dtype, tensor.readonly)
    launch = half.copies.get(key)
    if launch is None:
        _check_match(image, tensor, into_tensor)
        launch = _surface_copy(image, tensor, into_tensor) if half.array else None
        if launch is None:
            _through_buffer(image, given, handle, timeout, into_tensor)
            return
        remember(half.copies, key, launch)
    _on_stream(image, tensor, handle, timeout, into_tensor, partial(launch, tensor.pointer))


def _surface_copy(image: Image, tensor: Foreign, into_tensor: bool) -> Launcher | None:
    native, itemsize, shape = part_of(image).native, tensor.dtype.itemsize, image.shape
    plain = not (native.spec.layers or native.spec.depth) and native.allows("STORAGE")
    if not plain or tensor.shape not in (shape, shape[:2]):
        return None
    height, width, channels = shape
    rest = (width, height, *(*tensor.strides, itemsize)[:3], itemsize, int(into_tensor))
    grid = (-(-width // _TILE[0]), -(-height // _TILE[1]))
    cuda = pool_of(image).tracker.side.cuda()
    return _launcher(cuda, "texels", _TEXELS[channels * itemsize], grid, _TILE, image.cuda_surface(), rest)


def _through_buffer(image: Image, given: object, stream: int, timeout: float | None, into_tensor: bool) -> None:
    left = pool_of(image).wait_for_room(timeout)

    def copy(buffer: Buffer) -> None:
        if into_tensor:
            buffer.write(image, timeout=left)
        copy_buffer(buffer, given, stream, left, into_tensor=into_tensor)
        if not into_tensor:
            image.write(buffer, timeout=left)

    pool_of(image).through_staging(image.shape, image.dtype, copy, "vulkan")


def _check_match(shared: Shared, tensor: Foreign, into_tensor: bool) -> None:
    name = name_of(shared)
    check_dtype(tensor.dtype, shared.dtype, name)
    check_fit(tensor.shape, shared.shape, name)
    if into_tensor and (
        tensor.readonly or any(n > 1 and not s for n, s in zip(tensor.shape, tensor.strides, strict=True))
    ):
        raise ArgumentError("out= is read-only, or repeats its elements")


def _on_stream(
    shared: Shared, tensor: Foreign, stream: int, timeout: float | None, into_tensor: bool, copy: Callable[[int], None]
) -> None:
    tracker, tracks = pool_of(shared).tracker, [track_of(shared)]
    native = tracker.side.cuda().native
    if not into_tensor:
        written(tracks)
    with claiming(tracker, "a tensor's copy", tracks, timeout) as claim, native.bound():
        lend(tracker, claim, tracks, stream, "tensor copy")
        if tensor.stream is not None:
            native.order(first=tensor.stream, then=stream)
        copy(stream)
        point = take_back(tracker, claim)
    if tensor.owner is not None and point is not None:  # not every allocator knows about streams
        _keep_until(tensor.owner, *point)


@creation
def _keep_until(owner: object, timeline: Any, value: int) -> None:
    collect()
    keeper = Record("copied tensor")
    keeper.on_destroy([owner].clear)
    keeper.uses[timeline] = value
    keeper.disown()


def _layout(tensor: Foreign, unit: int) -> np.void:
    itemsize = tensor.dtype.itemsize
    axes = [(size, stride) for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size > 1]
    axes += [(itemsize // unit, unit)] * (itemsize > unit)
    if len(axes) > _MAX_DIMENSIONS:
        raise ArgumentError(f"a strided tensor can have {_MAX_DIMENSIONS} dimensions at most: make it contiguous")
    layout = np.zeros(1, _LAYOUT)
    layout["rank"] = len(axes)
    layout["sizes"][0, : len(axes)], layout["strides"][0, : len(axes)] = zip(*axes, strict=True)
    record: np.void = layout[0]
    return record


def _launcher(
    cuda: CudaSide, name: str, texel: str, grid: object, block: object, ours: int, rest: tuple[object, ...]
) -> Launcher:
    """For one of the kernels beside this file. Its arguments are `ours`, the tensor and `rest`."""
    function = cuda.functions.get((name, texel)) or _build(cuda, name, texel)
    kernel = function._kernel
    geometry, enqueue = kernel.geometry(grid, block), function._enqueue
    data, start = kernel.pack((ours, 0, *rest), id)[0], kernel.parameters[1].offset
    head, tail = data[:start], data[start + 8 :]
    return lambda pointer, stream: enqueue(stream, geometry, head + pointer.to_bytes(8, "little") + tail)


@creation
def _build(cuda: CudaSide, name: str, texel: str) -> Function:
    path = Path(__file__).with_name(f"{name}.cu")
    with cuda.context.load_module(path, defines={"TEXEL": texel or "void"}) as module:
        record_of(cuda).own(function := module.function("copy"))
    cuda.functions[name, texel] = function
    return function
