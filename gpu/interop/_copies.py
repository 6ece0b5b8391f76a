"""`write` and `read`: moving a buffer's or image's contents to and from host arrays and CUDA tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import Foreign, foreign, is_on_gpu
from .._errors import ArgumentError
from .._host import as_host_array, check_dtype, check_fit, host_data
from .._lifetime import holding
from .._waiting import Deadline
from ..vk._timeline import Submission
from ._hub import keep_until, written
from ._strided import copy_tensor
from ._track import Track

if TYPE_CHECKING:
    from ._bridge import Bridge
    from ._buffer import Buffer
    from ._image import Image

Shared: TypeAlias = "Buffer | Image"


def write(target: Shared, data: object, stream: object) -> None:
    """Enqueue the copy, and return without waiting for the GPU."""
    bridge = target._bridge
    with holding(target):
        if isinstance(data, Operand):
            copy_once(bridge, data, target)
        elif is_on_gpu(data):
            target._copy_tensor(data, stream, into_tensor=False)
        else:
            source = host_data(data, target.shape, target.dtype, target._name())
            if source.size and not _write_directly(target, source):
                with bridge._staging(target.shape, target.dtype) as staging:
                    staging._host_array()[...] = source
                    copy_once(bridge, staging, target)


def read(source: Shared, out: Any, stream: object, timeout: float | None) -> Any:
    """Copy into `out`, or a new array. Waits only for a copy to the host."""
    bridge, deadline = source._bridge, Deadline(timeout)
    with holding(source):
        if isinstance(out, Operand):
            copy_once(bridge, source, out)
            return out
        if out is not None and is_on_gpu(out):
            source._copy_tensor(out, stream, into_tensor=True)
            return out
        array = np.empty(source.shape, source.dtype) if out is None else _writable(out, source)
        track = _track(source)
        if track.mapped:
            bridge._hub.when_free([track], lambda: _fill(array, source), deadline.left, idle=True)
        elif array.size:
            with bridge._staging(source.shape, source.dtype) as staging:
                copy_once(bridge, source, staging, deadline.left).wait(deadline.left)
                _fill(array, staging)
        return array if out is None else out


def copy_once(bridge: Bridge, src: Operand, dst: Operand, timeout: float | None = None) -> Submission:
    """Record, submit and drop one copy."""
    with bridge.record() as work:
        work.copy(src=src, dst=dst)
    try:
        return work.submit(timeout=timeout)
    finally:
        work.close()


def describe_tensor(bridge: Bridge, tensor: Any, stream: object) -> tuple[Foreign, int]:
    """Another library's CUDA tensor, checked to be on the bridge's GPU, and the stream to copy it on."""
    context = bridge.context
    if context is None:
        raise ArgumentError("the cpu route cannot reach a CUDA tensor: move it to the host first")
    handle = context._stream(stream)
    described = foreign(tensor.detach() if getattr(tensor, "requires_grad", False) else tensor, handle)
    assert described is not None
    if described.ordinal not in (None, context.device.ordinal):
        raise ArgumentError(f"that tensor is on CUDA device {described.ordinal}, and the bridge on {context.device}")
    return described, handle


def check_tensor(shared: Shared, tensor: Foreign, *, into_tensor: bool) -> None:
    """Raise unless a tensor can be copied to, or from, a buffer or image."""
    check_dtype(tensor.dtype, shared.dtype, shared._name())
    check_fit(tensor.shape, shared.shape, shared._name())
    repeats = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    if into_tensor and (tensor.readonly or repeats):
        raise ArgumentError("out= is read-only, or repeats its elements")


def exchange(buffer: Buffer, tensor: Foreign, stream: int, *, into_tensor: bool) -> None:
    """Copy between a buffer and a checked tensor, on `stream`."""
    if not math.prod(tensor.shape):
        return
    bridge, address = buffer._bridge, buffer._cuda_address()
    reach = [(size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    low, high = (tensor.pointer + sum(pick(span, 0) for span in reach) for pick in (min, max))
    if low < address + buffer.nbytes and address < high + tensor.dtype.itemsize:
        raise ArgumentError(f"that tensor overlaps {buffer._name()}: clone it first")
    with bridge.on_cuda(buffer, stream=stream):
        copy_tensor(bridge._hub, tensor, address, stream, into_tensor=into_tensor)
        written([] if into_tensor else [_track(buffer)])
    keep_until(_track(buffer).last, "copied tensor", tensor.owner)


def _track(shared: Shared) -> Track:
    assert isinstance(shared._record, Track)
    return shared._record


def _write_directly(target: Any, source: NDArray[Any]) -> bool:
    track, hub = _track(target), target._bridge._hub
    if not track.mapped:
        return False
    with hub.lock:
        hub.check()
        if track.claim or track.pending():
            return False
        target._host_array()[...] = source
        written([track])
        return True


def _writable(out: object, source: Shared) -> NDArray[Any]:
    array = as_host_array(out)
    if isinstance(out, list | tuple) or not array.flags.writeable:
        raise ArgumentError(f"out= must be a writable array or tensor, which this {type(out).__name__} is not")
    check_dtype(array.dtype, source.dtype, source._name())
    check_fit(array.shape, source.shape, source._name())
    return array


def _fill(array: NDArray[Any], mapped: Any) -> None:
    array[...] = mapped._host_array().reshape(array.shape)
