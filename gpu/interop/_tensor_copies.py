"""Copies between another library's CUDA tensor, with any strides, and a buffer or image. They run on its stream."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dlpack import Foreign, foreign
from .._dtypes import as_dtype
from .._errors import ArgumentError
from .._host import check_dtype, check_fit
from .._lifetime import Record, collect
from ..cuda._stream import stream_handle
from ._hub import written

if TYPE_CHECKING:
    from ._bridge import Bridge
    from ._buffer import Buffer
    from ._image import Image
    from ._shared import Shared

_MAX_DIMENSIONS = 16
_LAYOUT = np.dtype([("sizes", "i8", _MAX_DIMENSIONS), ("strides", "i8", _MAX_DIMENSIONS), ("rank", "i8")])
_TEXELS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_BLOCK = 256
_TILE = (32, 8)
_MAX_GRID = 1 << 16


def describe_tensor(bridge: Bridge, tensor: Any, stream: object) -> tuple[Foreign, int]:
    """A tensor, checked to be on the bridge's GPU, and the stream to copy it on."""
    context = bridge.context
    if context is None:
        raise ArgumentError("the cpu route cannot reach a CUDA tensor: move it to the host first")
    handle = context._stream(stream)
    described = _from_torch(tensor, handle)
    if described is None:
        described = foreign(tensor.detach() if getattr(tensor, "requires_grad", False) else tensor, handle)
    assert described is not None
    if described.ordinal not in (None, context.device.ordinal):
        raise ArgumentError(f"that tensor is on CUDA device {described.ordinal}, and the bridge on {context.device}")
    return described, handle


def copy_buffer(buffer: Buffer, given: object, stream: object, *, into_tensor: bool) -> None:
    """Enqueue the copy between a buffer and a tensor."""
    tensor, handle = _checked(buffer, given, stream, into_tensor)
    if not buffer.nbytes:
        return
    bridge, address = buffer._bridge, buffer._cuda_address()
    reach = [(size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    low, high = (tensor.pointer + sum(pick(span, 0) for span in reach) for pick in (min, max))
    if low < address + buffer.nbytes and address < high + tensor.dtype.itemsize:
        raise ArgumentError(f"that tensor overlaps {buffer._name()}: clone it first")
    if tensor.contiguous:
        assert bridge.context is not None
        copy, ends = bridge.context._copy, (tensor.pointer, address) if into_tensor else (address, tensor.pointer)
        _on_stream(buffer, tensor, handle, into_tensor, lambda: copy(*ends, buffer.nbytes, handle))
        return
    unit = math.gcd(8, tensor.dtype.itemsize, address, tensor.pointer, *tensor.strides)
    count = buffer.nbytes // unit
    arguments = (address, tensor.pointer, _layout(tensor, unit), count, unit, into_tensor)
    launch = _launcher(bridge, "strided", "", min(-(-count // _BLOCK), _MAX_GRID), _BLOCK, arguments, handle)
    _on_stream(buffer, tensor, handle, into_tensor, launch)


def copy_image(image: Image, given: object, stream: object, *, into_tensor: bool) -> None:
    """Enqueue the copy between an image and a tensor: straight to a 2D surface, and otherwise through a buffer."""
    tensor, handle = _checked(image, given, stream, into_tensor)
    bridge, native, itemsize, shape = image._bridge, image._native, tensor.dtype.itemsize, image.shape
    plain = image._array is not None and not (native.spec.layers or native.spec.depth) and native.allows("STORAGE")
    if not plain or tensor.shape not in (shape, shape[:2]):
        with bridge._scratch(image.shape, image.dtype, "vulkan") as buffer:
            if into_tensor:
                buffer.write(image)
            copy_buffer(buffer, given, handle, into_tensor=into_tensor)
            if not into_tensor:
                image.write(buffer)
        return
    height, width, channels = shape
    strides = (*tensor.strides, itemsize)[:3]
    arguments = (image._cuda_object(None), tensor.pointer, width, height, *strides, itemsize, int(into_tensor))
    grid = (-(-width // _TILE[0]), -(-height // _TILE[1]))
    launch = _launcher(bridge, "texels", _TEXELS[channels * itemsize], grid, _TILE, arguments, handle)
    _on_stream(image, tensor, handle, into_tensor, launch)


def _from_torch(tensor: Any, stream: int) -> Foreign | None:
    """A plain PyTorch tensor on its current stream, whose `__dlpack__` would take longer than a whole frame's copy.

    It needs no owner: PyTorch reuses memory only in the order of that stream.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(tensor) is not torch.Tensor or tensor.layout is not torch.strided:
        return None
    ordinal = tensor.get_device()
    if tensor.is_conj() or tensor.is_neg() or stream_handle(None, ordinal) != stream:
        return None
    dtype = as_dtype(tensor.dtype)
    strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    return Foreign(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, False, ordinal, None, None)


def _checked(shared: Shared, given: object, stream: object, into_tensor: bool) -> tuple[Foreign, int]:
    tensor, handle = describe_tensor(shared._bridge, given, stream)
    name = shared._name()
    check_dtype(tensor.dtype, shared.dtype, name)
    check_fit(tensor.shape, shared.shape, name)
    if into_tensor and (
        tensor.readonly or any(n > 1 and not s for n, s in zip(tensor.shape, tensor.strides, strict=True))
    ):
        raise ArgumentError("out= is read-only, or repeats its elements")
    return tensor, handle


def _on_stream(shared: Shared, tensor: Foreign, stream: int, into_tensor: bool, enqueue: Callable[[], None]) -> None:
    bridge, track = shared._bridge, shared._record
    assert bridge.context is not None
    native = bridge.context._native
    with native.bound(), bridge.on_cuda(shared, stream=stream):
        if tensor.stream is not None:
            native.order(first=tensor.stream, then=stream)
        enqueue()
        written([] if into_tensor else [track])
    if tensor.owner is not None:  # not every allocator knows about streams
        collect()
        keeper = Record("copied tensor")
        keeper.on_destroy([tensor.owner].clear)
        keeper.uses.update([track.last] if track.last else [])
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
    bridge: Bridge, name: str, texel: str, grid: object, block: object, arguments: tuple[object, ...], stream: int
) -> Callable[[], None]:
    """The call that launches one of kernels/, which is built the first time that a bridge needs it."""
    hub = bridge._hub
    assert hub.cuda is not None
    function = hub.cuda.functions.get((name, texel))
    if function is None:
        path = Path(__file__).with_name("kernels") / f"{name}.cu"
        with hub.cuda.context.load_module(path, defines={"TEXEL": texel or "void"}) as module:
            function = hub.cuda.functions[name, texel] = module.function("copy")
        hub.cuda._record.own(function)
    kernel = function._kernel
    geometry, data = kernel.geometry(grid, block), kernel.pack(arguments, id)[0]
    return lambda: function._enqueue(stream, geometry, data)
